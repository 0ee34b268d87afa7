"""What the screen asks of the daemon."""

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout

# How long the daemon may take to answer.
_STATUS_SECONDS, _DECIDE_SECONDS, _STOP_SECONDS = 2, 5, 15


class Control:
    """Its methods block, so the screen calls them on a thread."""

    def __init__(self, layout: Layout, approver: str) -> None:
        self._socket = layout.operator_socket
        self._approver = approver

    def status(self) -> wire.Message | None:
        """The daemon's status with its `approvals`, or None if it does not answer."""
        try:
            status = self._ask(_STATUS_SECONDS, op="status")
            return {**status, **self._ask(_STATUS_SECONDS, op="approvals")}
        except AgentwatchError:
            return None

    def decide(self, op: str, uid: str) -> None:
        for waiting in self._ask(_DECIDE_SECONDS, op="approvals")["approvals"]:
            if waiting["uid"] == uid:
                self._ask(_DECIDE_SECONDS, op=op, id=waiting["id"], approver=self._approver)
                return
        raise AgentwatchError("that call no longer waits")

    def stop(self, run: str) -> None:
        self._ask(_STOP_SECONDS, op="stop", run=run)

    def _ask(self, seconds: float, **message: object) -> wire.Message:
        try:
            with wire.connect(self._socket) as sock:
                sock.settimeout(seconds)
                return wire.ask(sock, message)
        except OSError as error:
            raise AgentwatchError(f"cannot reach the daemon: {error.strerror or error}") from None
