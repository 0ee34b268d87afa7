"""What becomes of each kind of forbidden action, given the engine, Landlock and the warden."""

from collections.abc import Mapping

from agentwatch.core.landlock import SOCKETS_ABI

REFUSED = "refused"
BEFORE = "killed before it starts"
AFTER = "killed after the effect"
RECORDED = "only recorded"

NO_LANDLOCK = (
    "this kernel has no Landlock, and without it only the lsm engine can refuse a file. Add "
    "`landlock` to lsm= on the kernel's command line and reboot, or only record, with --audit"
)


def why_no_warden(engine: str, lacks: Mapping[str, str]) -> str | None:
    """`lacks` says why `holds` or `marks` cannot be had. LSM hooks need no marks beside them."""
    return lacks.get("holds") or (None if engine == "lsm" else lacks.get("marks"))


def without_warden(engine: str, why: str) -> str:
    loss = "some breaches are killed after their effect, not refused"
    if engine == "lsm":
        loss = "a folder can be renamed with the forbidden files in it"
    return f"{why}, so the run has no warden, and {loss}. `agentwatch doctor` has the details"


def of_attached(engine: str, kills: bool) -> dict[str, str]:
    """An attached run has only the engine. `kills` is whether the policy's response does."""
    started, happened = (BEFORE, AFTER) if kills else (RECORDED, RECORDED)
    return {
        "connections, listening ports and host names": REFUSED,
        "starting a program": REFUSED if engine == "lsm" else started,
        "files and Unix sockets": REFUSED if engine == "lsm" else happened,
    }


def of(engine: str, landlock_abi: int, warden: bool = False) -> dict[str, str]:
    """docs/security.md has the same table, with the reasons."""
    hooked = REFUSED if engine == "lsm" else AFTER
    held = REFUSED if warden else hooked
    return {
        "starting a program": REFUSED if engine == "lsm" else f"{REFUSED}, or {BEFORE}",
        "TCP and UDP connect, addressed send, bind": REFUSED,
        "looking up a host name": REFUSED,
        "a file outside every granted tree": REFUSED if landlock_abi else held,
        "truncating such a file": REFUSED if landlock_abi >= 3 else held,
        "a file forbidden to the whole run, there at its start": REFUSED,
        "another forbidden file inside a granted tree": held,
        "another tool's file, in a `with` block": held,
        "changing mode, owner, times or attributes": held,
        "renaming a folder above a forbidden file": REFUSED if warden else "not stopped",
        "a new Unix socket outside the run and its granted folders": (
            REFUSED if landlock_abi >= SOCKETS_ABI else held
        ),
        "another Unix socket made after the start": held,
        "reading a file with a refused label": held,
        "reading a FIFO, a device or /proc, where Landlock must allow it": hooked,
        "listening on a socket that was never bound": held,
        "using a connection that another call opened": hooked,
    }
