"""Whose a call is, and what its session has done before."""
