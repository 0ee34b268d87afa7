"""Internal: what it takes for no hook to be skipped, on a kernel that preempts BPF programs."""
