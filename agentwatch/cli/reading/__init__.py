"""The commands that read, check and export the record."""
