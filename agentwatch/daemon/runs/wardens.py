"""What a run's warden is to do, given the engine, the policy and what the machine offers."""

import contextlib
from collections.abc import Iterator, Mapping

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError, DaemonDown
from agentwatch.core.layout import Layout
from agentwatch.daemon.state.live import Duties, LiveRun
from agentwatch.kernel import abilities
from agentwatch.kernel.engine import Engine
from agentwatch.policy.compile.compiler import Compiled

_OLD_PROGRAMS = "the kernel still has an earlier release's programs, until the daemon restarts idle"
_ANSWER_TIMEOUT = 10.0


def duties(
    engine: Engine, compiled: Compiled, lacks: Mapping[str, str]
) -> tuple[Duties | None, str | None]:
    """Its duties, or else why the run can have no warden. `lacks` is the supervisor's finding."""
    why = abilities.why_no_warden(engine.name, lacks) if engine.has_judge else _OLD_PROGRAMS
    if why:
        return None, why
    asks = compiled.on_ungranted == "ask"
    # LSM hooks see neither what a folder holds, nor the mount of a change of attributes.
    holds = ["renames", "attributes"]
    if engine.name != "lsm" or asks:
        holds += ["writes", "names"]
    if engine.name != "lsm":
        holds.append("sockets")
    if asks:
        holds.append("reads")
    return {"holds": holds, "marks": engine.name != "lsm"}, None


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
