"""Warnings about rules that are valid, but do less or more than they seem to."""

from agentwatch.authoring.lint import idle, reach
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.pitfalls import requests, shadows

__all__ = ["warnings"]


def warnings(compiled: Compiled, machine: Machine) -> list[str]:
    """One line each, starting with the `file:line` of a rule. Those of `run` come first."""
    bound = compiled.bound
    found = [
        *bound.warnings,
        *idle.find(bound),
        *requests.unused(bound),
        *shadows.find(bound),
        *reach.find(compiled, machine),
    ]
    return list(dict.fromkeys(found))
