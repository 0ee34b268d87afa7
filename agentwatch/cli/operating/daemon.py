"""`daemon` and `status`."""

import json
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

import click

from agentwatch.cli.support import operator
from agentwatch.cli.support.sudo import ensure_root
from agentwatch.core import durations, sizes
from agentwatch.core.errors import DaemonDown, DaemonStuck
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records import times

_SMALLEST_STORE = 1_000_000


def _age(context: object, parameter: object, text: str | None) -> float | None:
    try:
        seconds = durations.seconds(text) if text else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if seconds is not None and seconds < 1:
        raise click.BadParameter("that would keep nothing; give an age such as 30d")
    return seconds


def _size(context: object, parameter: object, text: str | None) -> int | None:
    try:
        size = sizes.in_bytes(text) if text else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if size is not None and size < _SMALLEST_STORE:
        raise click.BadParameter("it takes at least 1MB; give the size a unit, as in 500MB")
    return size


@click.command()
@click.option(
    "--engine",
    type=click.Choice(["auto", "lsm", "tracepoint", "bcc"]),
    default="auto",
    envvar="AGENTWATCH_ENGINE",
    help="`auto` takes the best one that passes its self-test [AGENTWATCH_ENGINE].",
)
@click.option(
    "--keep-for",
    metavar="AGE",
    callback=_age,
    envvar="AGENTWATCH_KEEP_FOR",
    help="Prune records that are older, such as 30d [AGENTWATCH_KEEP_FOR].",
)
@click.option(
    "--max-size",
    metavar="SIZE",
    callback=_size,
    envvar="AGENTWATCH_MAX_SIZE",
    help="Prune the oldest records once the store is larger, such as 2GiB [AGENTWATCH_MAX_SIZE].",
)
@click.option("--transient", is_flag=True, hidden=True, help="Leave when the last run has ended.")
@click.pass_obj
def daemon(
    layout: Layout, engine: str, keep_for: float | None, max_size: int | None, transient: bool
) -> None:
    """Watch runs, enforce their policies and keep the record. Stays in the foreground."""
    ensure_root()
    import logging

    from agentwatch.daemon import startup

    logging.basicConfig(level=logging.INFO, format="agentwatch: %(message)s")
    os.chdir("/")
    stops = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # for every thread; `serve` waits for them
    try:
        server = startup.start(layout, engine, transient)
    except startup.AlreadyRunning:
        if transient:
            return
        raise
    from agentwatch.daemon.recording.storing.limits import StoreLimits

    try:
        server.serve(stops, StoreLimits(keep_for, max_size))
    finally:
        server.close()
    os._exit(0)  # threads may still be blocked on peers, and tearing Python down takes time


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_obj
def status(layout: Layout, as_json: bool) -> None:
    """Say whether the daemon is up (exit 0) or not (exit 1), and what is wrong with the store."""
    try:
        state = {"up": True, **operator.ask(layout, {"op": "status"})}
    except (DaemonDown, ConnectionError):
        state = _without_daemon(layout, None)
    except DaemonStuck as error:
        state = _without_daemon(layout, str(error))
    print(json.dumps(state) if as_json else "\n".join(map(inert, _lines(state))))
    sys.exit(0 if state["up"] else 1)


def _without_daemon(layout: Layout, stuck: str | None) -> dict[str, Any]:
    from agentwatch.store import health

    fault = health.examine(layout.store)
    return {
        "up": False,
        "pid": None,
        "engine": None,
        "lost": None,
        "state_dir": layout.root,
        "store_error": fault and fault.text,
        "store_fault": fault and fault.kind,
        "stuck": stuck,
    }


def _lines(state: dict[str, Any]) -> Iterator[str]:
    if state["up"]:
        yield f"up: pid {state['pid']}, engine {state['engine']}, lost {state['lost']}"
        yield f"runs: {', '.join(state['runs']) or 'none'}"
    elif state["stuck"]:
        yield f"stuck: {state['stuck']}"
    else:
        yield f"down: no daemon serves {state['state_dir']}; start one with `agentwatch daemon`"
    for run, cgroup in state.get("attached", {}).items():
        yield f"run {run} is attached to {cgroup}"
    if waiting := state.get("waiting_approvals"):
        since = times.to_the_second(state["waiting_since"])
        yield f"waiting for approval: {waiting}, since {since}; see `agentwatch approvals list`"
    if runs := state.get("lost_unknown"):
        yield f"may have lost events, uncounted: {', '.join(runs)}"
    if runs := state.get("paused"):
        yield f"paused until their events are recorded: {', '.join(runs)}"
    if state["store_error"]:
        yield f"store error: {state['store_error']}"
    if state.get("prune_error"):
        yield f"the store is not kept to its limits: {state['prune_error']}"
