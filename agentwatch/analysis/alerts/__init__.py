"""A policy's alert rules, tried on a run's events. The daemon and `simulate` share all of it."""
