"""A policy as a command names it, loaded and bound. The policy code is imported on first use."""

import os
import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from agentwatch.core.layout import Layout

if TYPE_CHECKING:
    from agentwatch.policy.binding.machine import Machine
    from agentwatch.policy.compile.compiler import Compiled
    from agentwatch.policy.language.load import Document


def loaded(name: str) -> "Document":
    """A file, `builtin:NAME`, or a built-in's bare name where no file has it."""
    from agentwatch.policy.language import load

    if name.lower() in load.builtins() and not os.path.isfile(name):
        name = load.BUILTIN + name
    return load.load(name, os.getcwd())


def compiled_here(
    document: "Document", layout: Layout, command: str = ""
) -> "tuple[Compiled, Machine]":
    """As `run` would bind it in this folder."""
    from agentwatch.policy.binding.bind import bind
    from agentwatch.policy.binding.egress.rules import origins_in
    from agentwatch.policy.binding.machine import Machine
    from agentwatch.policy.compile.compiler import compile_policy

    try:
        machine = Machine.here(shlex.split(command), layout.root)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--command") from None
    machine = replace(machine, origins=origins_in(os.environ, document.policy.secrets))
    return compile_policy(bind(document, machine)), machine
