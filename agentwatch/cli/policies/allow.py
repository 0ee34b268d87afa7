"""`agentwatch policy allow`."""

import itertools
import json
import os
import shlex
import sys
from typing import TYPE_CHECKING

import click

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert

if TYPE_CHECKING:
    from agentwatch.authoring.allow.case import IncidentCase
    from agentwatch.authoring.allow.source import PolicySource

_OBSTACLES_SHOWN = 20  # --json has them all


@click.command()
@click.argument("incident")
@click.option("--write", metavar="FILE", help="Make the change in FILE, which may be new.")
@click.option("--policy", "file", metavar="FILE", help="Diff this file, not the run's own.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_obj
def allow(
    layout: Layout, incident: str, write: str | None, file: str | None, as_json: bool
) -> None:
    """Print the narrowest change of policy that permits INCIDENT (an id, or `last`), as a diff.

    Exit 1, and write nothing, if some of it would still be stopped.
    """
    from agentwatch.authoring.allow import case, search
    from agentwatch.cli.support import sudo
    from agentwatch.cli.support.store_access import reading

    if write is not None and file is not None:
        raise click.UsageError("--write names the file already; leave out --policy")
    with reading(layout) as reader:
        found = case.read(reader, layout, incident)
    with sudo.as_caller():
        source = _source(found, write, file)
        text, obstacles, notes = search.propose(
            found.history, found.incident, source.text, source.name, source.path
        )
        diff = source.diff(text) if text != source.text else ""
        written = bool(diff and write is not None and not obstacles)
        if written:
            source.save(text)
    if as_json:
        result = {"incident": found.incident.id, "file": source.path, "ok": not obstacles}
        result |= {"diff": diff, "written": written, "obstacles": obstacles, "notes": notes}
        print(json.dumps(result))
    else:
        sys.stdout.buffer.write(diff.encode())
        sys.stdout.flush()
        said = [*notes, *(f"cannot permit {each}" for each in obstacles[:_OBSTACLES_SHOWN])]
        said += [f"and {more} more"] if (more := len(obstacles[_OBSTACLES_SHOWN:])) else []
        if not obstacles:
            said.append(_next_step(found, source, bool(diff), written))
        elif write is not None:
            said.append(f"{source.name} was not written")
        for line in said:
            click.echo(f"agentwatch: {inert(line)}", err=True)
    sys.exit(1 if obstacles else 0)


def _source(found: "IncidentCase", write: str | None, file: str | None) -> "PolicySource":
    from agentwatch.authoring.allow.source import PolicySource
    from agentwatch.policy.language.load import BUILTIN

    own, named = found.policy, file if write is None else write
    if named is not None and (write is None or own is None or os.path.exists(named)):
        return PolicySource.read(named)
    if own is None:
        raise AgentwatchError(f"{found.incident.id} is a gateway's; name its policy with --policy")
    if not own.startswith(BUILTIN) and not os.path.lexists(own):
        raise AgentwatchError(f"the run's policy {own} is gone; name another with --policy")
    if write is not None:
        return PolicySource.extending(write, own)
    if not own.startswith(BUILTIN):
        return PolicySource.read(own)
    names = (f"policy{number or ''}.yaml" for number in itertools.count())
    return PolicySource.extending(next(n for n in names if not os.path.lexists(n)), own)


def _next_step(found: "IncidentCase", source: "PolicySource", changes: bool, written: bool) -> str:
    name = shlex.quote(source.name)
    if not changes:
        what = found.policy if source.stored is None else name
        return f"{what} already permits {found.incident.id}"
    if not written:
        return f"`--write {name}` makes this change"
    return f"wrote {name}; it applies from the next `agentwatch run --policy {name}`"
