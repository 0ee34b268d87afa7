"""Shows that a store is whole, and keeps it so in checkpoints, bundles and prunes."""
