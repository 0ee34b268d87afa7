"""Finds secrets in text: by their shape, by the name before them, and behind an encoding."""
