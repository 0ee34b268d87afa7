"""Binds what the gate evaluates: Rego, conditions for approval, and stored results."""
