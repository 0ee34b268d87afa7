"""How an attached run's calls reach the daemon.

A run with mounts of its own gets the socket's folder mounted, as any run has it. In the machine's
mounts that would be there for every process, so such a run gets a socket named after its cgroup.
"""

import contextlib
import os
from collections.abc import Callable
from typing import Protocol

from agentwatch.core.layout import Layout, socket_of_cgroup
from agentwatch.daemon.state.live import LiveRun
from agentwatch.sandbox import attached_mounts
from agentwatch.sandbox.agent_view import AgentView


class Listening(Protocol):
    def close(self) -> None: ...


Listen = Callable[[str], Listening]


class Door:
    def __init__(self, layout: Layout, run: LiveRun) -> None:
        self._layout = layout
        self._is_mounted = bool(run.attachment and run.attachment["has_own_mounts"])
        self._socket = socket_of_cgroup(run.cgroup.name or "")
        self._parts = contextlib.ExitStack()

    def open(self, view: AgentView, listen: Listen) -> None:
        """It may be open already, from an earlier daemon."""
        if self._is_mounted:
            return attached_mounts.lay_socket(view, self._layout)
        above, name = os.path.split(self._socket)
        folder = attached_mounts.make_folder(view.root, above)
        self._parts.callback(os.close, folder)
        self._parts.callback(listen(f"/proc/self/fd/{folder}/{name}").close)
        attached_mounts.lay_startup(view.root)

    def stop_listening(self) -> None:
        """The folder stays, so that a call waits for the next daemon."""
        self._parts.close()

    def close(self, view: AgentView) -> None:
        """From now on, the shim finds itself in no run."""
        self.stop_listening()
        if self._is_mounted:
            attached_mounts.remove_socket(view)
        else:
            attached_mounts.remove_files(view.root, self._socket)
