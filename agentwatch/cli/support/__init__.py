"""What commands share: becoming root, reaching the daemon and the store, and printing."""
