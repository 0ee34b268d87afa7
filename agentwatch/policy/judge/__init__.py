"""Which scopes bind a call, whether it may begin, and whether it may do a thing. No I/O."""
