"""Where Python starts processes, and those that `multiprocessing` keeps between calls."""
