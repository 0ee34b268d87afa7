"""Internal: help with writing a policy: learn, lint, simulate, explain and drill."""
