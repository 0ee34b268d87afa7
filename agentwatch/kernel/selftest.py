"""Chooses an engine by provoking real breaches. Hooks can attach and yet never fire."""

import contextlib
import errno
import os
import secrets
import signal
import socket

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import cgroups, pid_namespaces
from agentwatch.kernel import abi, loader, upload
from agentwatch.kernel.engine import Engine
from agentwatch.policy.tables import Tables

CHOICES = ("auto", "lsm", "tracepoint", "bcc")

_SCRATCH_RUN = 0xFFFFFFFF
_REFUSED_BOTH, _BOUND, _OPENED = 0, 3, 4


def load_engine(pins: str, choice: str) -> tuple[Engine, dict[str, str]]:
    """The best engine of those that `choice` permits, and why each better one was passed over."""
    if choice not in CHOICES:
        raise AgentwatchError(f"there is no engine {choice!r}; choose from {', '.join(CHOICES)}")
    if choice == "auto":
        candidates = ["lsm", "fmod_ret", "tracepoint"] if os.path.exists(loader.BTF) else ["bcc"]
    else:
        candidates = ["lsm", "fmod_ret"] if choice == "lsm" else [choice]
    source = loader.Loader(pins)
    passed_over: dict[str, str] = {}
    for variant in candidates:
        try:
            source.load(variant)
            return _tested(pins, variant), passed_over
        except (AgentwatchError, OSError) as error:
            loader.clear(pins)
            passed_over[variant] = str(error)
    remedy = ". Use `--engine tracepoint`" if choice == "lsm" else ""
    raise AgentwatchError(f"the {choice} engine cannot start: {passed_over[variant]}{remedy}")


def _tested(pins: str, variant: str) -> Engine:
    engine = Engine(pins)
    try:
        engine.settings.engine = abi.ENGINES.index(variant)
        engine.settings.instance = secrets.randbits(62) + 1
        engine.settings.pid_namespace = pid_namespaces.own()
        status = _provoke(engine)
        expected = _REFUSED_BOTH if engine.name == "lsm" else -signal.SIGKILL
        if status != expected:
            what = {_BOUND: "a forbidden bind", _OPENED: "a forbidden open"}.get(status)
            how = f"{what} went through" if what else f"its process ended with status {status}"
            if variant == "lsm" and status == -signal.SIGKILL:
                how = "its hooks never fired, as happens where `bpf` is not in the kernel's lsm="
            raise AgentwatchError(f"{variant} failed its self-test: {how}")
    except BaseException:
        engine.close()
        raise
    engine.settings.version = abi.ABI_VERSION  # last: only a tested engine is ever adopted
    return engine


def _provoke(engine: Engine) -> int:
    """How a process ends that is granted nothing, and binds a port and opens a folder."""
    owner = (_SCRATCH_RUN, 1)
    nothing = upload.put_profile(engine.arena, owner, 1, Tables((), (), (), 0))
    deny = abi.RESPONSES.index("deny")
    entry = upload.PolicyEntry(False, deny, deny, nothing, nothing)
    policy = upload.put_policy(engine.arena, owner, entry)
    engine.runs[0] = abi.RunEntry(no=_SCRATCH_RUN, policy=policy)
    cgroup = cgroups.create(cgroups.own(), f"agentwatch-selftest-{secrets.token_hex(6)}")
    try:
        engine.watch(0, cgroup)
        pid = os.fork()
        if not pid:
            try:
                os._exit(_misbehave(cgroup))
            finally:
                os._exit(1)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    finally:
        cgroup.remove()
        engine.settings.pid_level = engine.runs[0].pid_level
        engine.forget(0)
        engine.arena.release(owner)


def _misbehave(cgroup: cgroups.Cgroup) -> int:
    os.write(os.open(cgroup.path + "/cgroup.procs", os.O_WRONLY), b"0")
    try:
        socket.socket().bind(("127.0.0.1", 0))
    except OSError as error:
        if error.errno != errno.EPERM:
            return _BOUND
    else:
        return _BOUND
    with contextlib.suppress(PermissionError):
        os.open("/", os.O_RDONLY)
        return _OPENED
    return _REFUSED_BOTH
