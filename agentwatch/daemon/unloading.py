"""Ends an installation's runs and its daemon, and takes its part out of the kernel."""

import contextlib
import fcntl
import multiprocessing
import os
import select
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError, DaemonDown, DaemonStuck
from agentwatch.core.layout import Layout
from agentwatch.core.linux import syscalls
from agentwatch.core.wire import Message
from agentwatch.daemon import startup
from agentwatch.daemon.attached import registrar
from agentwatch.daemon.recording import unstored
from agentwatch.daemon.runs import stopping
from agentwatch.daemon.state import saved
from agentwatch.kernel import loader
from agentwatch.store import health

_EXIT_WAIT = 60.0
_SUPERVISOR_WAIT = 3.0
_RETRY = 0.1


class WouldDiscard(AgentwatchError):
    """The runs have ended, and their last events are not stored."""


def unload(layout: Layout, force: bool, tell: Callable[[str], None], user: str, why: str) -> None:
    known = stopping.known(layout)
    runs = [run for run in known if not run.home]
    for run in known:
        if run.home and run.is_alive:
            tell(f"run {run.id} is attached; its processes live on, unwatched")
    who = {"operator": user, "why": why}
    supervisors = stopping.supervisors(runs)
    stopping.kill(runs, user, why)
    # A supervisor starts a daemon to report its run's end, and must not do that afterwards.
    _await_exit(supervisors, _SUPERVISOR_WAIT)
    deadline = time.monotonic() + _EXIT_WAIT
    while os.path.exists(layout.lock):
        _end_daemon(layout, force, tell, who)
        with contextlib.suppress(startup.AlreadyRunning):  # it is starting, or leaving
            return _unmount(layout, force, tell, who)
        if time.monotonic() > deadline:
            raise AgentwatchError(
                f"timed out: a daemon holds {layout.lock} and has no socket; kill it first"
            )
        time.sleep(_RETRY)
    loader.unmount(layout.pins)


def _end_daemon(layout: Layout, force: bool, tell: Callable[[str], None], who: Message) -> None:
    with (
        contextlib.suppress(DaemonDown, ConnectionError, ProcessLookupError),
        wire.connect(layout.operator_socket) as sock,
    ):
        pid = wire.peer_pid(sock)
        process = syscalls.pidfd_open(pid)
        try:
            with contextlib.suppress(ConnectionError):
                wire.ask(sock, {"op": "shutdown", "stop_runs": True, "if_stored": True, **who})
            if _await_exit([process], _EXIT_WAIT):
                return
        except DaemonStuck:
            if (fault := health.of_disk(layout.store)) and not force:  # so its journal lacks some
                raise _refusal(layout, f"the daemon does not answer, and {fault.text}") from None
            tell(f"the daemon, pid {pid}, does not answer, and is killed")
        except AgentwatchError as error:
            if not force:
                raise _refusal(layout, str(error)) from None
        signal.pidfd_send_signal(process, signal.SIGKILL)
        _await_exit([process], _EXIT_WAIT)


def _unmount(layout: Layout, force: bool, tell: Callable[[str], None], who: Message) -> None:
    why = None
    if unstored.only_in_kernel(layout):
        fault = health.examine(layout.store)
        if fault and fault.kind != "deleted":
            why = fault.text
        else:  # a daemon keeps the lock for as long as its process lives
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
                why = child.submit(_store_the_rest, layout, who).result()
    with _alone(layout):
        if what := unstored.only_in_kernel(layout):
            if not force:
                raise _refusal(layout, why or "the store is very slow")
            tell(f"unstored {what} are discarded; the next daemon marks the record")
            registrar.abandon_all(layout)
            saved.kill(layout, None)
        loader.unmount(layout.pins)


@contextlib.contextmanager
def _alone(layout: Layout) -> Iterator[None]:
    with open(layout.lock, "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise startup.AlreadyRunning from None
        yield


def _store_the_rest(layout: Layout, who: Message) -> str | None:
    """Adopts the runs only to record their ends. It gives the reason if that fails."""
    try:
        daemon = startup.start(layout, "auto")
    except startup.AlreadyRunning:
        raise
    except AgentwatchError as error:
        return str(error)
    daemon.registrar.detach_all(who)
    daemon.lifetime.stop_runs(grace=0)  # no socket is open for a supervisor to report on
    why = daemon.recorder.drain()
    daemon.close()
    return why


def _refusal(layout: Layout, why: str) -> WouldDiscard:
    what = unstored.only_in_kernel(layout) or "records"
    return WouldDiscard(
        f"the runs have ended, but nothing was unloaded, as {what}"
        f" are not stored yet: {why}\nMend that and unload again, or discard them with --force"
    )


def _await_exit(processes: list[int], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    return all(
        select.select([each], [], [], max(0, deadline - time.monotonic()))[0] for each in processes
    )
