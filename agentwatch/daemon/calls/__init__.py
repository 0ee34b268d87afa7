"""A call's life in the daemon: admitted, perhaps approved, granted and ended."""
