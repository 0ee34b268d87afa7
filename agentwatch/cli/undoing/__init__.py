"""`changes`, `diff` and `undo`."""
