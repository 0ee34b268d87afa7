"""Threat signals on a call's arguments and result."""
