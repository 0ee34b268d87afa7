"""Whose a call is, where in a trace it lies, and what its session has done before."""
