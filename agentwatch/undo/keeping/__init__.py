"""What is kept under `STATE/undo`: each run's steps, and the contents that they name."""
