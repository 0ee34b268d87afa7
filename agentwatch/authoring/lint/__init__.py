"""Warnings about rules that are valid, but do less or more than they seem to."""

from agentwatch.authoring.lint import idle, reach, shadows
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.compile.compiler import Compiled

__all__ = ["warnings"]


def warnings(compiled: Compiled, machine: Machine) -> list[str]:
    """One line each, starting with the `file:line` of a rule."""
    found = [*idle.find(compiled.bound), *shadows.find(compiled), *reach.find(compiled, machine)]
    return list(dict.fromkeys(found))
