"""Internal: what confines a run, apart from BPF: namespaces, mounts, seccomp, the supervisor."""
