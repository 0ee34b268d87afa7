"""Moves the kernel's events and the daemon's own records into the store, exactly once."""
