"""The machine as an attached run sees it, for its policy to be bound to."""

import contextlib
import os
import sys

from agentwatch.core.layout import PACKAGE, RUN_COMMAND, Layout
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.daemon.attached.resident import Resident
from agentwatch.policy.binding import disk
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.inheritance import inherited
from agentwatch.sandbox import plan
from agentwatch.sandbox.agent_view import AgentView

_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_USUAL_CGROUPS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified")


def python_of(resident: Resident, view: AgentView) -> str | None:
    """The one on its PATH."""
    return view.visit(lambda: _which(resident, "python3"))


def describe(
    layout: Layout, resident: Resident, view: AgentView, cgroup: Cgroup
) -> tuple[Machine, str]:
    """Also gives the name of the run's user."""
    given = resident.environment
    installed = plan.installation(PACKAGE, sys.prefix, sys.base_prefix)
    ours = {path: os.stat(path) for path in (*installed, cgroup.path)}

    def look() -> tuple[Machine, str]:
        account = next((a for a in disk.accounts() if a.pw_uid == resident.own_uid), None)
        scripts = [
            s for s in (RUN_COMMAND, _which(resident, "agentwatch")) if s and disk.shebang(s)
        ]
        pythons = [disk.shebang(script)[0] for script in scripts]
        cgroups = (cgroup.path, *_USUAL_CGROUPS)
        machine = Machine(
            cwd=resident.cwd,
            logical_cwd=resident.cwd,
            home=given.get("HOME") or (account.pw_dir if account else "/"),
            path=given.get("PATH", _USUAL_PATH),
            uid=resident.who.uid,
            gid=resident.who.gid,
            pythonpath=given.get("PYTHONPATH", ""),
            command=resident.command,
            state_dir=layout.root,
            # A container's /usr is none of ours, though it has the same name.
            installation=tuple(path for path in installed if _is(path, ours[path])),
            launcher=(*scripts, *dict.fromkeys(p for p in pythons if "python" in p)),
            environment=inherited(given)["environment"],
            stdio=resident.outputs,
            is_attached=True,
            cgroup=next((path for path in cgroups if _is(path, ours[cgroup.path])), ""),
        )
        return machine, account.pw_name if account else str(resident.own_uid)

    return view.visit(look)


def _which(resident: Resident, name: str) -> str | None:
    path = resident.environment.get("PATH", _USUAL_PATH)
    return disk.Disk(Machine(resident.cwd, path=path)).which(name)


def _is(path: str, status: os.stat_result) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(os.stat(path), status)
    return False
