"""What is told of the shelves: changes and undos for the chain, and a run's totals."""
