"""`agentwatch drill`: adversarial cases against a policy."""

import collections
import json
import sys

import click

from agentwatch.core.layout import Layout
from agentwatch.core.text import inert

_COLOURS = {"stopped": "green", "flagged": "yellow", "open": "red"}
_PLACES_SHOWN = 4


@click.command()
@click.argument("file")
@click.option("--cases", metavar="FILE", help="Your own cases, in place of the shipped ones.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a case.")
@click.pass_obj
def drill(layout: Layout, file: str, cases: str | None, as_json: bool) -> None:
    """Try adversarial cases on the policy FILE, without running or connecting to anything.

    A case is stopped, flagged (it passes, with a threat signal) or open. Exits 1 if one is open.
    """
    from agentwatch.authoring import drill as drills
    from agentwatch.policy.binding.bind import bind
    from agentwatch.policy.binding.machine import Machine
    from agentwatch.policy.compile.compiler import compile_policy
    from agentwatch.policy.language.load import load

    machine = Machine.here(state_dir=layout.root)
    policy = compile_policy(bind(load(file, machine.cwd), machine))
    outcomes = [drills.attempt(policy, case) for case in drills.read_cases(cases or drills.SHIPPED)]
    for each in outcomes:
        if as_json:
            click.echo(json.dumps(each._asdict()))
            continue
        places = ", ".join(each.through[:_PLACES_SHOWN])
        if len(each.through) > _PLACES_SHOWN:
            places += f" and {len(each.through) - _PLACES_SHOWN} more"
        word = click.style(f"{each.outcome:8}", fg=_COLOURS[each.outcome])
        click.echo(f"{word} {inert(each.case + (f': {places}' if places else ''))}")
    counts = collections.Counter(each.outcome for each in outcomes)
    click.echo(", ".join(f"{counts[word]} {word}" for word in _COLOURS), err=True)
    if policy.mode == "audit":
        click.echo("This policy is in audit mode, where nothing is really stopped.", err=True)
    sys.exit(1 if counts["open"] else 0)
