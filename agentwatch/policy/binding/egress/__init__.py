"""Binding `secrets` and `http`."""
