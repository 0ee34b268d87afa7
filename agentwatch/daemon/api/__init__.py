"""The daemon's two sockets, and the requests that each takes."""
