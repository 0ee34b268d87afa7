"""The server's process, and the replies that the relay waits for."""

import logging
import queue
import subprocess
import threading
from collections.abc import Callable, Sequence
from typing import Any

from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import rpc
from agentwatch.core import tag
from agentwatch.core.errors import AgentwatchError

_GRACE = 2
_SERVER_MARK = tag.from_token(0xFFFFFFFF, 0)

log = logging.getLogger(__name__)

Slot = queue.SimpleQueue[Json | None]


class Server:
    """`unawaited` gets every message that is not the reply to a `request`."""

    def __init__(self, command: Sequence[str], unawaited: Callable[[Json], None]) -> None:
        try:
            # The mark lets the daemon lend each call's tag to the process and its descendants.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                preexec_fn=lambda: tag.apply(_SERVER_MARK),
            )
        except OSError as error:
            raise AgentwatchError(
                f"cannot start the server {command[0]}: {error.strerror}. "
                "It must exist, and the policy's `orchestrator` scope must allow its exec"
            ) from None
        assert self._process.stdin
        self.pid = self._process.pid
        self.gone = threading.Event()
        self.input = rpc.Output(self._process.stdin)
        self._unawaited = unawaited
        self._lock = threading.Lock()
        self._awaited: dict[Any, Slot] = {}
        threading.Thread(target=self._read, daemon=True).start()

    def request(self, message: Json) -> Slot:
        """The slot gets the reply, or None if the server goes first."""
        slot: Slot = queue.SimpleQueue()
        with self._lock:
            if self.gone.is_set():
                slot.put(None)
            self._awaited[message["id"]] = slot
        self.input.send(message)
        return slot

    def abandon(self, request_id: Any) -> None:
        with self._lock:
            self._awaited.pop(request_id, None)

    def stop(self) -> int:
        """As the protocol asks: close its input, then SIGTERM, then SIGKILL. The exit status."""
        threading.Thread(target=self.input.close, daemon=True).start()  # a write may be stuck
        for harder in (self._process.terminate, self._process.kill):
            try:
                self._process.wait(_GRACE)
            except subprocess.TimeoutExpired:
                harder()
        status = self._process.wait()
        self.gone.wait(_GRACE)
        return 128 - status if status < 0 else status

    def _read(self) -> None:
        assert self._process.stdout
        try:
            for line in rpc.lines(self._process.stdout):
                self._route(line)
        finally:
            with self._lock:
                self.gone.set()
                for slot in self._awaited.values():
                    slot.put(None)

    def _route(self, line: bytes) -> None:
        try:
            message = rpc.parse(line)
        except rpc.Invalid as problem:
            log.warning("dropped a line from the server: %s", problem)
            return
        with self._lock:
            is_reply = "result" in message or "error" in message
            slot = self._awaited.pop(message.get("id"), None) if is_reply else None
        if slot:
            slot.put(message)
        else:
            self._unawaited(message)
