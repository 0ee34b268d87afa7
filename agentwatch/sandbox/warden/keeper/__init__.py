"""Undo's side of a hold: keeps what a change would destroy, and writes the run's steps."""
