"""Internal: typed runs, calls, events and incidents, and the words for what became of them."""
