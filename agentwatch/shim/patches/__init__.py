"""Changes to the modules that hand work on, one file each, so that a call follows its work."""
