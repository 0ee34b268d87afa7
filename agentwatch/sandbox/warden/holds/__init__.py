"""Each held syscall, read once and turned into a change on objects that cannot be swapped."""
