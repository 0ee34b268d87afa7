"""`attach`, `detach` and `oci-hook`."""

import os
import sys
from collections.abc import Iterator

import click

from agentwatch.bridges.containers import finding, oci
from agentwatch.cli.support import operator, operator_name
from agentwatch.cli.support.sudo import ensure_root
from agentwatch.core.errors import AgentwatchError, DaemonDown
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.core.wire import Message
from agentwatch.records.outcomes import counted

_INSTALLED_POLICIES = "/etc/agentwatch/policies"


@click.command()
@click.option("--cgroup", metavar="PATH", help="A cgroup, by its folder or its name.")
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="This process's whole cgroup.")
@click.option("--container", metavar="NAME", help="A container, by its name or id.")
@click.option("--unit", metavar="NAME", help="A systemd unit.")
@click.option("--policy", metavar="FILE", default="builtin:service", help="[builtin:service]")
@click.option("--audit", is_flag=True, help="Record the verdicts and stop nothing.")
@click.option("--name", help="A name to find the run by [the container's or the unit's].")
@click.pass_obj
def attach(
    layout: Layout,
    cgroup: str | None,
    pid: int | None,
    container: str | None,
    unit: str | None,
    policy: str,
    audit: bool,
    name: str | None,
) -> None:
    """Make an existing cgroup a run, and print its id. It needs a standing daemon.

    The run ends with the cgroup's last process, or at `detach`. Paths in the policy and in the
    record are as its processes see them.
    """
    if sum(each is not None for each in (cgroup, pid, container, unit)) != 1:
        raise click.UsageError("give one of --cgroup, --pid, --container and --unit")
    ensure_root()
    if container is not None:
        found = finding.of_container(container)
    elif unit is not None:
        found = finding.of_unit(unit)
    else:
        found = finding.of_pid(pid) if pid else finding.of_cgroup(cgroup or "")
    request = found._asdict() | {"name": name or found.name}
    reply = _attach(layout, request | {"policy": policy, "cwd": os.getcwd(), "audit": audit})
    print(reply["run"], flush=True)
    for line in _account(reply):
        print(inert(line), file=sys.stderr)


@click.command()
@click.argument("run")
@operator_name.why_option
@click.pass_obj
def detach(layout: Layout, run: str, why: str | None) -> None:
    """End an attached run, and leave its processes alive and free."""
    ensure_root()
    from agentwatch.daemon.runs import stopping

    runs, ended = stopping.named(layout, run)
    if not runs and ended:
        print(f"agentwatch: run {ended} has ended already", file=sys.stderr)
        sys.exit(1)
    if not runs:
        raise AgentwatchError(f"there is no run {run!r} among the live ones; see `agentwatch runs`")
    if runs[1:]:
        ids = ", ".join(each.id for each in runs)
        raise AgentwatchError(f"{run!r} names {len(runs)} live runs: {ids}; give one's id")
    request = {"op": "detach", "run": runs[0].id, "operator": operator_name.who(), "why": why}
    operator.ask(layout, request)
    print(f"detached run {runs[0].id}")


@click.command("oci-hook")
@click.option(
    "--policies",
    metavar="DIR",
    default=_INSTALLED_POLICIES,
    help=f"Where the policies are that an annotation may name [{_INSTALLED_POLICIES}].",
)
@click.pass_obj
def oci_hook(layout: Layout, policies: str) -> None:
    """For a runtime: attach a container that has the annotation agentwatch.policy.

    It reads the container's state from stdin, at the createRuntime stage. If it fails, the runtime
    does not start the container.
    """
    if request := oci.request_for(sys.stdin.buffer.read(oci.MAX_STATE + 1), policies):
        if os.geteuid() or (not os.access(layout.root, os.X_OK) and os.path.exists(layout.root)):
            raise AgentwatchError("the hook needs root, which a rootless runtime does not have")
        _attach(layout, request)


def _attach(layout: Layout, request: Message) -> Message:
    try:
        return operator.ask(layout, {"op": "attach", "operator": operator_name.who(), **request})
    except DaemonDown:
        raise AgentwatchError(
            f"attaching needs a standing daemon, and none serves {layout.root}. "
            "Start one with `agentwatch daemon`"
        ) from None
    except ConnectionError:
        raise AgentwatchError("the daemon hung up; see `agentwatch status`") from None


def _account(reply: Message) -> Iterator[str]:
    processes = counted(reply["processes"], "process")
    yield f"agentwatch: run {reply['run']} has {reply['cgroup']}, with {processes}"
    if reply["audit"]:
        yield "In audit mode it is only recorded: nothing is refused or killed."
    else:
        yield f"What becomes of a breach there, on the {reply['engine']} engine:"
        for action, forbidden in reply["forbidden"].items():
            ungranted = reply["ungranted"][action]
            both = f"{forbidden} if forbidden, {ungranted} if ungranted"
            yield f"  {action}: {forbidden if forbidden == ungranted else both}"
    yield "Its changes to files cannot be undone."
    if not reply["processes"]:
        yield "As the cgroup is empty, the run lasts until that is removed, or until `detach`."
    yield from (f"agentwatch: warning: {warning}" for warning in reply["warnings"])
