"""The name server that a run's DNS traffic is redirected to."""

from agentwatch.daemon.network.resolver.dns_server import Resolver

__all__ = ["Resolver"]
