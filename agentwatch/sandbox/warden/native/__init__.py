"""The Python side of `native/`, the C that answers the plainest holds."""
