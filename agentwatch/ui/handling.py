"""Handling incidents, for the command line and the screen alike."""

from collections.abc import Sequence
from contextlib import closing

from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records import outcomes
from agentwatch.records.incident import LEAVES, Handling
from agentwatch.sandbox.supervisor.daemon_link import Link
from agentwatch.store.write.incidents import handling


def handle(
    layout: Layout, names: Sequence[str], how: Handling, user: str, why: str | None
) -> list[str]:
    """One line for each incident, on what was done."""
    try:
        done = handling.handle(layout, names, how, user, why)
    except handling.OlderFormat:
        _migrate(layout)
        done = handling.handle(layout, names, how, user, why)
    return [inert(_told(each, how)) for each in done]


def _migrate(layout: Layout) -> None:
    """Only a daemon may, as only it can tell whether an earlier release still has runs."""
    with closing(Link(layout)) as link:
        link.ask({"op": "hold"}, spawn=True)
        if leaving := link.ask({"op": "release"}, spawn=False)["leaving"]:
            link.await_exit(leaving)


def _told(done: handling.Handled, how: Handling) -> str:
    name = done.incident.id
    if not done.changed:
        return f"{name} is {LEAVES[how]} already"
    others = done.changed - 1
    group = f", with {outcomes.counted(others, 'other')} of its group" if others else ""
    return f"{outcomes.DONE[how]} {name}{group}"
