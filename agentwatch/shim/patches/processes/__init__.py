"""The processes that `multiprocessing` keeps, which may serve one call after another."""
