"""Turns what a wired coding agent reports, and each shell that it starts, into calls."""
