"""Internal: the hash-chained SQLite file. Here are its format, its chain and its key."""
