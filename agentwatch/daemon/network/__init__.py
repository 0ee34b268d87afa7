"""A run's host names and its machine's addresses, kept in step with the kernel."""
