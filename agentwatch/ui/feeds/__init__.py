"""Records in the order in which a screen plays them, live or from history."""
