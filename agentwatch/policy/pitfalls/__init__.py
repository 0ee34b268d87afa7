"""Rules that load, but cannot do what they seem to say. Both `check` and `run` warn of them.

What is merely needless or wide is left to `authoring/lint`.
"""

from agentwatch.policy.bound import Bound
from agentwatch.policy.language.load import Document
from agentwatch.policy.pitfalls import arguments, hosts, names, paths, requests, shadows

__all__ = ["find"]

MAX_WARNINGS = 50


def find(document: Document, bound: Bound) -> list[str]:
    """One line each, starting with the `file:line` of a rule."""
    policy = document.policy
    found = [
        *paths.find(policy, bound),
        *arguments.find(policy),
        *hosts.find(policy),
        *names.find(policy),
        *requests.find(bound),
        *shadows.contradictions(policy, bound),
    ]
    found = list(dict.fromkeys(found))
    if len(found) > MAX_WARNINGS:
        found[MAX_WARNINGS:] = [f"{document.name}: and {len(found) - MAX_WARNINGS} more such rules"]
    return found
