"""From a path, a pid, a container's name or a unit's to a cgroup."""

import json
import os
import pwd
import re
import shutil
import subprocess
from typing import NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import cgroups
from agentwatch.core.linux.credentials import Credentials
from agentwatch.core.paths import absolute, beneath

_PATIENCE = 30.0
_INSPECT = ("container", "inspect", "--format", "{{.State.Pid}} {{.Id}}", "--")
_EXEC_START = re.compile(r"path=(.*?) ; argv\[\]=(.*?) ; ")
_ID = re.compile(r"[0-9a-f]{12,64}")
# As podman, Docker, CRI-O and containerd name a container's cgroup. conmon's lies beside it.
_OF_CONTAINER = r"((libpod|docker|crio|cri-containerd|nerdctl)-)?{}[0-9a-f]*(\.scope)?"


class Whereabouts(NamedTuple):
    cgroup: str  # its folder
    pid: int = 0  # of its main process, if that is known
    name: str | None = None  # for the run
    # What a unit that has no process yet is about to start, and as whom.
    command: tuple[str, ...] = ()
    who: Credentials | None = None


def of_cgroup(path: str) -> Whereabouts:
    """A folder, or a name as /proc/PID/cgroup and systemd give it."""
    if not path:
        raise AgentwatchError("--cgroup: an empty path names no cgroup")
    typed = os.path.realpath(path)
    if cgroups.Cgroup(typed).name or beneath(typed, "/sys/fs/cgroup"):
        return Whereabouts(typed)
    return Whereabouts(cgroups.folder_of(absolute(path, "/")) or typed)


def of_pid(pid: int, container: str | None = None) -> Whereabouts:
    """A container's first process may have moved into a cgroup beneath the container's."""
    try:
        name = cgroups.name_of(pid)
    except (FileNotFoundError, ProcessLookupError):
        raise AgentwatchError(f"there is no process {pid}") from None
    parts = name.split("/")
    if container and (own := [place for place, part in enumerate(parts) if container in part]):
        name = "/".join(parts[: own[0] + 1])
    if container and name == "/":
        raise AgentwatchError(
            f"container {container[:12]} has no cgroup of its own in cgroup v2: "
            "it is in the root cgroup, which holds the whole machine"
        )
    if not (folder := cgroups.folder_of(name)):
        raise AgentwatchError(f"the cgroup of process {pid} lies in no mount of cgroup v2")
    return Whereabouts(folder, pid)


def of_container(name: str) -> Whereabouts:
    answers = []
    for runtime in filter(shutil.which, ("podman", "docker", "runc")):
        try:
            pid, container = _ask_runtime(runtime, name)
        except AgentwatchError as error:
            answers.append(str(error))
            continue
        if not pid:
            raise AgentwatchError(f"{runtime}'s container {name} is not running")
        return of_pid(pid, container)._replace(name=name)
    if _ID.fullmatch(name) and (folder := _named_after(name)):
        return Whereabouts(folder, name=name[:12])
    said = "".join(f"\n  {answer}" for answer in answers) or ", as no runtime is on PATH"
    raise AgentwatchError(
        f"found no container {name}{said}\nGive at least 12 digits of its id, or use --pid"
    )


def of_unit(name: str) -> Whereabouts:
    """The system's unit of that name, or else that of root's own manager."""
    if not shutil.which("systemctl"):
        raise AgentwatchError("--unit needs systemctl, which is not on PATH; use --cgroup")
    reasons = []
    for manager in ("--system", "--user") if os.environ.get("XDG_RUNTIME_DIR") else ("--system",):
        try:
            wanted = "--property=LoadState,ControlGroup,MainPID,ExecStart,User"
            shown = _output("systemctl", manager, "show", wanted, "--", name)
        except AgentwatchError as error:
            reasons.append(str(error))
            continue
        facts = dict(line.partition("=")[::2] for line in shown.splitlines())
        if folder := cgroups.folder_of(facts.get("ControlGroup", "")):
            start = _EXEC_START.search(facts.get("ExecStart", ""))
            return Whereabouts(
                folder,
                int(facts.get("MainPID", 0)),
                name.removesuffix(".service"),
                (start[1], *start[2].split()[1:]) if start else (),
                _credentials(facts.get("User", "")),
            )
        is_unknown = facts.get("LoadState") == "not-found"
        reasons.insert(0, "systemd knows no such unit" if is_unknown else "it is not running")
        if not is_unknown:
            break
    raise AgentwatchError(f"cannot attach to unit {name}: {reasons[0]}")


def _credentials(user: str) -> Credentials | None:
    try:
        account = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except KeyError:
        return None
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return Credentials(account.pw_uid, account.pw_gid, groups)


def _ask_runtime(runtime: str, name: str) -> tuple[int, str]:
    """Its first process, or 0, and its id."""
    try:
        if runtime == "runc":
            state = json.loads(_output(runtime, "state", "--", name))
            return state["pid"], state["id"]
        pid, container = _output(runtime, *_INSPECT, name).split()
        return int(pid), container
    except (ValueError, KeyError):
        raise AgentwatchError(f"{runtime}: its answer names no process") from None


def _named_after(container: str) -> str | None:
    pattern = re.compile(_OF_CONTAINER.format(container))
    for folder, _, _ in os.walk(cgroups.folder_of("/") or ""):
        if pattern.fullmatch(os.path.basename(folder)):
            return folder
    return None


def _output(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        raise AgentwatchError(f"{command[0]} gave no answer in {_PATIENCE:.0f} s") from None
    if done.returncode:
        said = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        raise AgentwatchError(f"{command[0]}: {said or f'exit status {done.returncode}'}")
    return os.fsdecode(done.stdout)
