"""Internal: the BPF programs as Python sees them: libbpf, maps, the ring and the engines."""
