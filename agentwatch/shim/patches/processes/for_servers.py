"""The fork server and the resource tracker, which start at first use and would serve everyone.

A process is sealed to the call of the process that forks it. So each call has a fork server of its
own. The tracker runs none of a tool's code, and belongs to no call.
"""

import contextlib
import functools
import os
import sys
import threading
from typing import Any

from agentwatch.shim.context import OpenCall, active, run_as
from agentwatch.shim.patches.handoff import outside_calls

_TRACKERS = tuple(
    f"from {package}.resource_tracker import"
    for package in ("multiprocessing", "loky.backend", "joblib.externals.loky.backend")
)

_servers: dict[OpenCall, "_CallsServer"] = {}
_leaving: set[int] = set()  # each exits with the last of its children


def patch_helpers(util: Any) -> None:
    spawn = util.spawnv_passfds

    @functools.wraps(spawn)
    def spawn_for_call(path: Any, args: Any, passfds: Any) -> Any:
        start = functools.partial(spawn, path, _without_working_folder(args), passfds)
        is_tracker = str(args[-1]).startswith(_TRACKERS)
        return outside_calls(start) if is_tracker else start()

    util.spawnv_passfds = spawn_for_call


def _without_working_folder(args: list[Any]) -> list[Any]:
    """`python -c` looks for modules there, which a run may not list unless its program does too."""
    if "-c" not in args[:-1] or "" in sys.path:
        return args
    with contextlib.suppress(OSError):
        if os.getcwd() in sys.path:
            return args
    if sys.version_info >= (3, 11):
        return [args[0], "-P", *args[1:]]
    code = args.index("-c") + 1
    prelude = "import sys; sys.path[:] = filter(None, sys.path); "
    return [*args[:code], prelude + args[code], *args[code + 1 :]]


def patch_fork_server(module: Any) -> None:
    def patch(name: str) -> None:
        shared = getattr(module, name)

        @functools.wraps(shared)
        def for_call(*args: Any) -> Any:
            call = active()
            if call is None:
                return shared(*args)
            _reap()
            new = _CallsServer(module, call)
            server = _servers.setdefault(call, new)
            if server is new:
                call.at_end.append(server.dismiss)
            return server.ask(name, *args)

        setattr(module, name, for_call)

    patch("ensure_running")
    patch("connect_to_new_process")
    os.register_at_fork(after_in_child=_servers.clear)
    os.register_at_fork(after_in_child=_leaving.clear)


class _CallsServer:
    def __init__(self, module: Any, call: OpenCall) -> None:
        self._module, self._call = module, call
        self._server: Any = None
        self._lock = threading.Lock()

    def ask(self, method: str, *args: Any) -> Any:
        try:
            with self._lock:
                if self._server is None:
                    self._server = self._module.ForkServer()
                    self._server.set_forkserver_preload(self._module._forkserver._preload_modules)
                return getattr(self._server, method)(*args)
        finally:
            if self._call.ended:
                self.dismiss()

    def dismiss(self) -> None:
        """It goes on telling how its children ended, as they too hold the pipe that it watches."""
        with self._lock:
            server, self._server = self._server, None
            _servers.pop(self._call, None)
        if server is not None and server._forkserver_pid is not None:
            os.close(server._forkserver_alive_fd)
            _leaving.add(server._forkserver_pid)
            with contextlib.suppress(OSError, ValueError):  # the latter for an abstract name
                run_as(self._call, os.unlink, server._forkserver_address)


def _reap() -> None:
    for pid in list(_leaving):
        with contextlib.suppress(ChildProcessError):
            if not os.waitpid(pid, os.WNOHANG)[0]:
                continue
        _leaving.discard(pid)
