"""Events that come from the egress proxy."""
