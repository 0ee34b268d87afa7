"""The daemon's side of a run's egress proxy. `proxy/` is the proxy itself."""
