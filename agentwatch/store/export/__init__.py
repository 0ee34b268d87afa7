"""Gives records to other systems: as files, as metrics, and by shipping."""
