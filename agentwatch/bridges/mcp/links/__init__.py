"""Internal: the ways in which the relay reaches a server."""
