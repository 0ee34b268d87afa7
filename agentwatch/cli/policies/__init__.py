"""The commands that check, try and write policies."""
