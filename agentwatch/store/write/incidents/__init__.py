"""Incidents on their way into the chain: opening them, grouping repeats, and handling them."""
