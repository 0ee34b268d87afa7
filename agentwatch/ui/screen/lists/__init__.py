"""What `watch` has beside its stream: the lists, the pinned lines, and handling incidents."""
