"""What the daemon holds for each live run: in memory, on disk and in the kernel."""
