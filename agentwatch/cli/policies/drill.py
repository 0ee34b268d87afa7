"""`agentwatch drill`: adversarial cases against a policy."""

import collections
import json
import sys

import click

from agentwatch.cli.policies.policy_files import compiled_here, loaded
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
    from agentwatch.authoring import drill_cases
    from agentwatch.authoring.drill import Drill

    policy, machine = compiled_here(loaded(file), layout)
    tried = drill_cases.read(cases or drill_cases.SHIPPED)
    outcomes = list(map(Drill(policy, machine).attempt, tried))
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
