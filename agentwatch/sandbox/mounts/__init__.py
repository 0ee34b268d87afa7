"""Builds the files that a run sees, in a mount namespace of its own."""
