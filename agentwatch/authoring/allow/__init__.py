"""From an incident to the narrowest change of a policy file that permits it."""
