"""What the kernel does for a run's egress proxy."""
