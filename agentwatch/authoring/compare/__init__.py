"""What one run did that others did not. Names are generalised as `learn` does it."""
