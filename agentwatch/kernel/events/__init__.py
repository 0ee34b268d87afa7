"""Internal: a run's raw events on their way out of the kernel: its ring, its spool, its brakes."""
