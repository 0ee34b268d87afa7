"""Internal: what a run changed, the versions kept of it, and taking it back."""
