"""Thin wrappers of the Linux interfaces that Python lacks."""
