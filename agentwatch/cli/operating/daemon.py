"""`daemon`, `status`, `stop` and `unload`."""

import contextlib
import json
import os
import select
import signal
import sys

import click

from agentwatch.cli.support import operator
from agentwatch.cli.support.sudo import ensure_root
from agentwatch.core.errors import AgentwatchError, DaemonDown
from agentwatch.core.layout import Layout
from agentwatch.core.linux import syscalls
from agentwatch.core.text import inert
from agentwatch.records import times

_EXIT_WAIT = 60


@click.command()
@click.option(
    "--engine",
    type=click.Choice(["auto", "lsm", "tracepoint", "bcc"]),
    default="auto",
    envvar="AGENTWATCH_ENGINE",
    help="`auto` takes the best one that passes its self-test [AGENTWATCH_ENGINE].",
)
@click.option("--transient", is_flag=True, hidden=True, help="Leave when the last run has ended.")
@click.pass_obj
def daemon(layout: Layout, engine: str, transient: bool) -> None:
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
    try:
        server.serve(stops)
    finally:
        server.close()
    os._exit(0)  # threads may still be blocked on peers, and tearing Python down takes time


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_obj
def status(layout: Layout, as_json: bool) -> None:
    """Say whether the daemon is up (exit 0) or not (exit 1)."""
    try:
        state = {"up": True, **operator.ask(layout, {"op": "status"})}
    except (DaemonDown, ConnectionError):
        state = {"up": False, "pid": None, "engine": None, "lost": None, "state_dir": layout.root}
    if as_json:
        print(json.dumps(state))
    elif state["up"]:
        print(f"up: pid {state['pid']}, engine {state['engine']}, lost {state['lost']}")
        print(f"runs: {', '.join(state['runs']) or 'none'}")
        if waiting := state.get("waiting_approvals"):
            since = times.to_the_second(state["waiting_since"])
            print(
                f"waiting for approval: {waiting}, since {since}; see `agentwatch approvals list`"
            )
        if state["store_error"]:
            print(f"the store takes no records: {inert(state['store_error'])}")
    else:
        print(f"down: no daemon serves {inert(layout.root)}; start one with `agentwatch daemon`")
    sys.exit(0 if state["up"] else 1)


@click.command()
@click.argument("run")
@click.pass_obj
def stop(layout: Layout, run: str) -> None:
    """End a run, killing all of its processes."""
    ensure_root()
    from agentwatch.cli.support.store_access import reading

    with contextlib.suppress(AgentwatchError):  # a run may be too young to be in the store
        operator.ask(layout, {"op": "flush", "timeout": 2})
    with reading(layout) as reader:
        found = reader.find_run(run).to_json()
    if found["ended"]:
        print(f"agentwatch: run {found['id']} has ended already", file=sys.stderr)
        sys.exit(1)
    try:
        operator.ask(layout, {"op": "stop", "run": found["id"]})
    except DaemonDown:
        from agentwatch.daemon.state import saved

        saved.kill(layout, found["id"])
    except ConnectionError:  # it was a transient daemon's last run
        pass
    print(f"stopped run {found['id']}")


@click.command()
@click.pass_obj
def unload(layout: Layout) -> None:
    """End every run and the daemon, and remove all that this installation put in the kernel."""
    ensure_root()
    with contextlib.suppress(DaemonDown, ConnectionError, ProcessLookupError):
        pid = operator.ask(layout, {"op": "status"})["pid"]
        process = syscalls.pidfd_open(pid)
        with contextlib.suppress(ConnectionError):
            operator.ask(layout, {"op": "shutdown", "stop_runs": True})
        select.select([process], [], [], _EXIT_WAIT)
    if os.path.ismount(layout.pins):
        from agentwatch.daemon.startup import unload_without_daemon

        unload_without_daemon(layout)
    print(f"nothing of {inert(layout.root)} is left in the kernel")
