"""The supervisor's side of the warden: what this machine offers one, and its start and end."""

import contextlib
import gc
import importlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import cgroups
from agentwatch.core.threads import on_new_thread
from agentwatch.sandbox import seccomp
from agentwatch.sandbox.plan import Plan
from agentwatch.sandbox.warden.fanotify import Fanotify

# The warden's code, in pieces of a few milliseconds each.
_PIECES = ("ignoring", "holds.table", "keeper.stash", "keeper.spans", "clerk", "process")
_DRAIN_TIMEOUT = 10.0  # it may be stuck in a file system that does not answer


class Equipment:
    """What a warden needs of the kernel. `lacks` says why each missing part cannot be had."""

    def __init__(self) -> None:
        self.lacks: dict[str, str] = {}
        self.group: Fanotify | None = None
        try:
            os.close(on_new_thread(seccomp.try_listener))
        except OSError as error:
            self.lacks["holds"] = f"no seccomp listener is to be had ({_cause(error)})"
        try:
            self.group = Fanotify()
        except OSError as error:
            self.lacks["marks"] = f"no fanotify permission events are to be had ({_cause(error)})"

    def close(self) -> None:
        if self.group:
            self.group.close()
            self.group = None


@contextlib.contextmanager
def importing_meanwhile() -> Iterator[None]:
    """Loads the warden's code while the block waits for something else.

    What is left by then the warden loads itself, while init makes the run's mounts.
    """
    is_over = False

    def load() -> None:
        for piece in _PIECES:
            if not is_over:
                importlib.import_module(f"agentwatch.sandbox.warden.{piece}")

    loading = threading.Thread(target=load)
    loading.start()
    try:
        yield
    finally:
        is_over = True
        loading.join()  # no fork may follow while it runs
        gc.freeze()  # or a collection in a fork would copy every page
        gc.enable()


class WardenLink:
    """`leave` closes, in the new process, what the supervisor has open for others."""

    def __init__(
        self, plan: Plan, run: wire.Message, equipment: Equipment, leave: Callable[[], None]
    ) -> None:
        self._equipment, self._cgroup = equipment, cgroups.Cgroup(run["cgroup"])
        self._channel, wardens_end = socket.socketpair()
        self.for_command, from_command = socket.socketpair()
        from_command.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._pid = os.fork()
        if self._pid == 0:
            try:
                leave()
                self._channel.close()
                self.for_command.close()
                from agentwatch.sandbox.warden import process

                group = equipment.group if run["warden"]["marks"] else None
                process.main(process.Post(plan, run, group, wardens_end, from_command))
            finally:
                os._exit(1)
        wardens_end.close()
        from_command.close()

    def fileno(self) -> int:
        """Readable only once the warden has failed."""
        return self._channel.fileno()

    def leave(self) -> None:
        """In init, which keeps only the command's end."""
        self._channel.close()
        self._equipment.close()

    def enter(self, init: int) -> None:
        self.for_command.close()
        with contextlib.suppress(ConnectionError):
            wire.send(self._channel, {"init": init})

    def await_marks(self) -> list[str]:
        """Gives the warden's warnings."""
        report = self._report()
        if "failed" in report:
            raise AgentwatchError(f"the run's warden could not start: {report['failed']}")
        return list(report["warnings"])

    def dismiss(self) -> str | None:
        """Ends what is left of the run, and lets the warden have its last deed recorded.

        If the warden had gone before, it gives the reason.
        """
        self._cgroup.kill()
        self._cgroup.wait_empty(_DRAIN_TIMEOUT)
        self._channel.settimeout(_DRAIN_TIMEOUT)
        report = {}
        with contextlib.suppress(OSError):
            wire.send(self._channel, {"drain": True})
        with contextlib.suppress(TimeoutError):
            while (report := self._report()).get("busy"):
                pass
        self._equipment.close()  # only now: it would have allowed every open that waited
        os.kill(self._pid, signal.SIGKILL)
        return report.get("failed")

    def reap(self) -> None:
        self._channel.close()
        os.waitpid(self._pid, 0)

    def _report(self) -> wire.Message:
        try:
            return wire.receive(self._channel)
        except ConnectionError:
            return {"failed": "it was killed"}


def _cause(error: OSError) -> str:
    return os.strerror(error.errno or 0)
