"""The daemon's way into the store."""
