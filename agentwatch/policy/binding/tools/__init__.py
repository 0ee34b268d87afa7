"""Where developers' tools keep their settings, caches and credentials on this machine."""
