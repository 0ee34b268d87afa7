"""Runs that someone else has started: containers, services and other cgroups."""
