"""Sending the record elsewhere, and resuming where that left off."""
