"""What a run's warden is to do, given the engine, the policy and what the machine offers."""

import contextlib
from collections.abc import Iterator, Mapping

from agentwatch.core import landlock, wire
from agentwatch.core.errors import AgentwatchError, DaemonDown
from agentwatch.core.layout import RUN_TMP, Layout
from agentwatch.core.paths import beneath
from agentwatch.daemon.state.live import Duties, LiveRun
from agentwatch.kernel import abilities
from agentwatch.kernel.engine import Engine
from agentwatch.policy.compile.compiler import Compiled

_OLD_PROGRAMS = "the kernel still has an earlier release's programs, until the daemon restarts idle"
_ANSWER_TIMEOUT = 10.0


def duties(
    engine: Engine, compiled: Compiled, lacks: Mapping[str, str], audit: bool
) -> tuple[Duties | None, str | None]:
    """Its duties, or else why the run can have no warden. `lacks` is the supervisor's finding."""
    refuses = not audit and engine.name != "lsm"
    why = abilities.why_no_warden(engine.name, lacks) if engine.has_judge else _OLD_PROGRAMS
    if why:
        return None, why
    # On any engine, undo, `${tmp}` and forbids of git's keys need to see each change.
    holds = ["writes", "names", "renames", "attributes", "binds"]
    if refuses:
        holds.append("sockets")
    if compiled.on_ungranted == "ask" and not audit:
        holds.append("reads")
    git = _git_folders(compiled)
    if compiled.bound.undo:
        holds.append("overwrites")
    elif not refuses and "reads" not in holds and git is None and not _writes_temporary(compiled):
        # LSM hooks see neither what a folder holds, nor the mount of a change of attributes.
        holds = [] if audit else ["renames", "attributes"]
    return {"holds": holds, "marks": refuses, "git": git} if holds else None, None


def _git_folders(compiled: Compiled) -> list[str] | None:
    """None unless the policy forbids keys of git's settings."""
    rules = [rule for _, scope in compiled.bound.scopes() for rule in scope.files if rule.forbid]
    keys = [rule for rule in rules if any("/config#" in each for each in rule.patterns)]
    own = [root for rule in keys if rule.text == "${git_keys}" for root in rule.roots]
    return own if keys else None


def _writes_temporary(compiled: Compiled) -> bool:
    return any(
        rights & landlock.WRITE and beneath(path, RUN_TMP) for path, rights in compiled.run_trees
    )


@contextlib.contextmanager
def marks_asking_again(layout: Layout, run: LiveRun) -> Iterator[None]:
    """Around a change of policy: the warden drops its ignore marks, and sets none meanwhile."""
    if run.ending or not run.warden or not run.warden["marks"]:
        yield
        return
    with contextlib.ExitStack() as stack:
        try:
            warden = stack.enter_context(wire.connect(layout.warden_socket(run.id)))
            warden.settimeout(_ANSWER_TIMEOUT)
            warden.recv(1)
        except (DaemonDown, OSError):
            raise AgentwatchError(f"the warden of run {run.id} does not answer") from None
        yield
