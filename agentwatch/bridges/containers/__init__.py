"""What container runtimes and systemd know of the processes that a run is to be attached to."""
