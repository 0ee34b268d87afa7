"""A run's /etc/resolv.conf and /etc/hosts, followed as the machine changes them."""
