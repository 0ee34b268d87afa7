"""What the proxy reads in, and writes into, requests and replies. There is no I/O here."""
