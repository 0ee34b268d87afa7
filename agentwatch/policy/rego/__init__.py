"""Rego as a language for the gate: a file in a process of its own, or an OPA server."""
