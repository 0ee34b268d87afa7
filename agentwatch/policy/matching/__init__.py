"""Whether a pattern matches a path, a program's arguments, an address or a text."""
