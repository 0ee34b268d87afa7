"""`stop` and `unload`."""

import contextlib
import sys

import click

from agentwatch.cli.support import operator, operator_name
from agentwatch.cli.support.sudo import ensure_root
from agentwatch.core.errors import AgentwatchError, DaemonDown, DaemonStuck
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.daemon.runs import stopping
from agentwatch.daemon.runs.stopping import KnownRun
from agentwatch.records import quoting, times


@click.command()
@click.argument("run", required=False)
@click.option("--all", "every", is_flag=True, help="Every live run, or every one of that name.")
@operator_name.why_option
@click.pass_obj
def stop(layout: Layout, run: str | None, every: bool, why: str | None) -> None:
    """End a run, killing all of its processes. It needs neither the daemon nor the store."""
    if run is None and not every:
        raise click.UsageError("name a run, or give --all")
    ensure_root()
    if run is None:
        runs = [each for each in stopping.known(layout) if each.is_alive]
        if not runs:
            print("no run is alive")
    else:
        runs = _chosen(layout, run, every)
    stuck = stopping.kill(runs, operator_name.who(), why)
    for each in runs:
        print(f"stopped run {each.id}", flush=True)
    for each in stuck:
        _tell(f"a process of run {each.id} is stuck in the kernel; it cannot run again")
    try:
        for each in runs:  # so that its end is on record when this returns
            # A transient daemon leaves with its last run, and another may have forgotten it.
            with contextlib.suppress(DaemonDown, ConnectionError):
                operator.ask(layout, {"op": "stop", "run": each.id, "is_killed": True})
    except DaemonStuck as error:
        _tell(f"the end is not on record yet: {error}")


def _chosen(layout: Layout, name: str, every: bool) -> list[KnownRun]:
    runs, ended = stopping.named(layout, name)
    if not runs and ended:
        _tell(f"run {ended} has ended already")
        sys.exit(1)
    if not runs:
        raise AgentwatchError(
            f"there is no run {name!r} among the live ones; see `agentwatch runs`"
        )
    if every or len(runs) == 1:
        return runs
    listed = "\n".join([f"{name!r} names {len(runs)} live runs:", *map(_described, runs)])
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise AgentwatchError(f"{listed}\nnone was stopped; give one's id, or add --all")
    print(*map(inert, listed.split("\n")), sep="\n", file=sys.stderr)
    while True:
        answer = click.prompt("Stop which? An id or its start, or `all`", err=True).strip()
        found = [run for run in runs if answer == "all" or run.id.startswith(answer)]
        if answer == "all" or len(found) == 1:
            return found


def _described(run: KnownRun) -> str:
    since = f"since {times.to_the_second(times.show(run.started))}  " if run.started else ""
    return inert(f"  {run.id}  {since}{quoting.clipped(' '.join(run.command), 60)}")


@click.command()
@click.option("--force", is_flag=True, help="Also if that discards events which are not stored.")
@operator_name.why_option
@click.pass_obj
def unload(layout: Layout, force: bool, why: str | None) -> None:
    """End every run and the daemon, and remove all that this installation put in the kernel.

    An attached run is detached, so its processes live on.

    Exit 1 if the runs' last events cannot be stored. They then stay in the kernel.
    """
    ensure_root()
    from agentwatch.daemon import unloading

    try:
        unloading.unload(layout, force, _tell, operator_name.who(), why or "unloading agentwatch")
    except unloading.WouldDiscard as refusal:
        _tell(str(refusal))
        sys.exit(1)
    print(f"nothing of {inert(layout.root)} is left in the kernel")


def _tell(text: str) -> None:
    print("agentwatch:", "\n".join(map(inert, text.split("\n"))), file=sys.stderr)
