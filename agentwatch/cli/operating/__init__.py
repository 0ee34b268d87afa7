"""The commands that look after the daemon and its live runs."""
