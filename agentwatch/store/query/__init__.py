"""Reads typed records out of the store, with or without a daemon."""
