"""The egress proxy. It speaks TLS and HTTP, and asks the daemon for every verdict."""
