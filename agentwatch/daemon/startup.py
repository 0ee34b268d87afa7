"""Locks an installation, opens its engine and makes the daemon.

This module imports little, so that the kernel can verify the programs while Python is still
loading the rest of the daemon.
"""

import contextlib
import fcntl
import gc
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux import pid_namespaces
from agentwatch.daemon import memory
from agentwatch.kernel import abi, libbpf, loader, selftest
from agentwatch.kernel.engine import Engine

if TYPE_CHECKING:
    from agentwatch.daemon.assembly import Daemon

# Seconds that a thread may keep the GIL, so that a call does not wait long behind the recorder.
_SWITCH_INTERVAL = 0.0005
# A daemon that was just killed takes a moment to release the lock.
_LOCK_ATTEMPTS = 20
_LOCK_RETRY = 0.05


class AlreadyRunning(AgentwatchError):
    """Another daemon serves this installation."""


def start(layout: Layout, choice: str, transient: bool = False) -> "Daemon":
    sys.setswitchinterval(_SWITCH_INTERVAL)
    memory.share_one_heap()
    _claim(layout)
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # it would search every package for one
    gc.disable()  # imports make next to no garbage
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(_open_engine, layout, choice)
        from agentwatch.daemon import assembly
        from agentwatch.daemon.state import generations

        generations.warm_up()
        gc.freeze()
        gc.enable()
        engine, passed_over = opening.result()
    try:
        return assembly.Daemon(layout, engine, passed_over, transient)
    except BaseException:
        if not _has_runs(engine):
            engine.close()
            loader.unmount(layout.pins)
        raise


def _has_runs(engine: Engine) -> bool:
    return any(run.no for run in engine.runs)


def _claim(layout: Layout) -> None:
    """The lock is held for as long as the process lives."""
    try:
        os.makedirs(layout.root, 0o700, exist_ok=True)
        lock = os.open(layout.lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        os.makedirs(layout.live, 0o700, exist_ok=True)
        os.makedirs(layout.socket_dir, exist_ok=True)
        os.chmod(layout.socket_dir, 0o755)
    except OSError as error:
        raise AgentwatchError(
            f"cannot use the state folder {layout.root}: {error.strerror}. "
            "Choose another with --state-dir"
        ) from None
    for _ in range(_LOCK_ATTEMPTS):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(_LOCK_RETRY)
    raise AlreadyRunning(f"a daemon already serves {layout.root}; see `agentwatch status`")


def _open_engine(layout: Layout, choice: str) -> tuple[Engine, dict[str, str]]:
    """The pinned engine if it has runs, else a fresh one."""
    namespace = pid_namespaces.own()
    libbpf.library()
    loader.mount(layout.pins)
    try:
        engine = Engine(layout.pins)
    except FileNotFoundError:
        pass
    else:
        if engine.settings.version and _has_runs(engine):
            if engine.settings.version not in abi.ADOPTABLE:
                raise AgentwatchError(
                    "runs of another version of agentwatch are alive, and this one cannot adopt "
                    "them. Let that version's daemon finish them, or end them with "
                    "`agentwatch unload --force`"
                )
            is_foreign = engine.settings.pid_namespace not in (0, namespace)
            is_attached = any(each.run for each in engine.attachments or ())
            if is_foreign and (is_attached or any(run.tasks for run in engine.runs)):
                raise AgentwatchError(pid_namespaces.OF_RUNS)
            if is_foreign:
                engine.settings.pid_level = abi.UNKNOWN_LEVEL
            engine.settings.pid_namespace = namespace
            if choice not in ("auto", engine.name):
                print(f"agentwatch: keeping the {engine.name} engine for its runs", file=sys.stderr)
            return engine, {}
        engine.close()
    try:
        return selftest.load_engine(layout.pins, choice)
    except BaseException:
        loader.unmount(layout.pins)
        raise
