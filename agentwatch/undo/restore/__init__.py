"""Taking steps back: first on an overlay of the disk, to find conflicts, and then for real."""
