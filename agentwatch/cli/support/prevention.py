"""What this machine can refuse, as far as this process can find out."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux import syscalls
from agentwatch.core.threads import on_new_thread
from agentwatch.kernel import abilities

if TYPE_CHECKING:
    from agentwatch.policy.compile.compiler import Compiled

_STATUS_SECONDS = 2
_OLD_DAEMON = "the daemon or its programs are of an earlier release, until it restarts idle"
_UNKNOWN = (
    "parts of this policy need a warden, and only root, outside a run, can tell whether this "
    "machine has one; `agentwatch doctor` does"
)


class PolicyHere(NamedTuple):
    warden: bool | None  # None if that is not known
    warnings: list[str]
    note: str | None


def lacks() -> dict[str, str]:
    """Why each missing part of a warden cannot be had. Only root can try the marks."""
    from agentwatch.sandbox.supervisor.warden_link import Equipment

    def probe() -> dict[str, str]:
        syscalls.prctl(syscalls.PR_SET_NO_NEW_PRIVS, 1)  # lets any user try for a listener
        equipment = Equipment()
        equipment.close()
        return equipment.lacks

    found = on_new_thread(probe)
    return {part: why for part, why in found.items() if part == "holds" or os.geteuid() == 0}


def why_no_warden(status: Mapping[str, Any], lacking: Mapping[str, str]) -> str | None:
    """`status` is a daemon's."""
    if not status.get("serves_wardens"):
        return _OLD_DAEMON
    return abilities.why_no_warden(status["engine"], lacking)


def of_policy(layout: Layout, compiled: "Compiled") -> PolicyHere:
    """It loads no engine and calls no sudo. A warning names the engine that it holds for."""
    from agentwatch.policy.binding import scan
    from agentwatch.policy.kill_only import kill_only

    name, scanned, status = compiled.bound.name, scan.scan(compiled.bound), _status(layout)
    warden, why_none = _warden(status)
    always, without = kill_only(compiled, scanned, warden=True), kill_only(compiled, scanned)
    if scanned.exhausted:
        without.append(f"{name}: {scan.EXHAUSTED}")
    if status and status["engine"] == "lsm":
        always, without = [], []
    if compiled.on_ungranted == "ask" and compiled.mode != "audit":
        without.append(f"{name}: only a warden can ask; with none, what is ungranted is denied")
    if why_none:
        return PolicyHere(
            warden, without, f"a run has no warden here: {why_none}" if without else None
        )
    return PolicyHere(warden, always, _UNKNOWN if without and not warden else None)


def _warden(status: wire.Message | None) -> tuple[bool | None, str | None]:
    """Whether a run would have one, and what speaks against it."""
    if "AGENTWATCH_RUN" in os.environ:  # whose own warden has the listener
        return None, None
    lacking = lacks()
    if status:
        why = why_no_warden(status, lacking)
        return not why, why
    if "holds" in lacking:
        return False, lacking["holds"]
    if "marks" in lacking:  # which the lsm engine does without
        return None, f"{lacking['marks']}, unless the engine is lsm"
    return (True if os.geteuid() == 0 else None), None


def _status(layout: Layout) -> wire.Message | None:
    if os.geteuid() != 0 or "AGENTWATCH_RUN" in os.environ:
        return None
    try:
        with wire.connect(layout.operator_socket) as sock:
            sock.settimeout(_STATUS_SECONDS)
            return wire.ask(sock, {"op": "status"})
    except (AgentwatchError, OSError):
        return None
