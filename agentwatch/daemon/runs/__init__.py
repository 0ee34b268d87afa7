"""A run's life in the daemon, and its adoption by the next one."""
