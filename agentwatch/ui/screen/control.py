"""What the screen asks of the daemon."""

from contextlib import suppress

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records.incident import Handling
from agentwatch.records.waiting import WaitingAction
from agentwatch.ui import handling

# How long the daemon may take to answer.
_STATUS_SECONDS, _DECIDE_SECONDS, _STOP_SECONDS = 2, 5, 15


def waiting_actions(status: wire.Message | None, run: str | None) -> list[WaitingAction]:
    """Those of one run, or of all, in what `Control.status` gave."""
    actions = map(WaitingAction.of, status["approvals"] if status else ())
    return [each for each in actions if each and run in (None, each.run)]


class Control:
    """Its methods block, so the screen calls them on a thread."""

    def __init__(self, layout: Layout, approver: str) -> None:
        self._layout = layout
        self._socket = layout.operator_socket
        self._approver = approver

    def status(self) -> wire.Message | None:
        """The daemon's status with its `approvals`, or None if it does not answer."""
        try:
            status = self._ask(_STATUS_SECONDS, op="status")
            return {**status, **self._ask(_STATUS_SECONDS, op="approvals")}
        except AgentwatchError:
            return None

    def waiting_actions(self, run: str | None) -> list[WaitingAction]:
        return waiting_actions(self.status(), run)

    def decide(
        self, op: str, uid: str, why: str | None, lasting: str = "once", under: str | None = None
    ) -> None:
        answer = {"approver": self._approver, "why": why, "for": lasting, "under": under}
        for waiting in self._ask(_DECIDE_SECONDS, op="approvals")["approvals"]:
            if waiting["uid"] == uid:
                self._ask(_DECIDE_SECONDS, op=op, id=waiting["id"], **answer)
                return
        raise AgentwatchError("it no longer waits")

    def stop(self, run: str, why: str | None) -> None:
        """As `agentwatch stop`, it needs no daemon."""
        from agentwatch.daemon.runs import stopping

        try:
            runs = [
                each for each in stopping.known(self._layout) if each.id == run and each.is_alive
            ]
            stopping.kill(runs, self._approver, why)
        except OSError as error:
            raise AgentwatchError(f"cannot stop it: {error.strerror}; that takes root") from None
        if not runs:
            raise AgentwatchError("it is not running")
        with suppress(AgentwatchError):  # its supervisor may be unable to report the end
            self._ask(_STOP_SECONDS, op="stop", run=run, is_killed=True)

    def handle(self, incident: str, how: Handling, why: str | None) -> str:
        """It says what was done. This one needs no daemon."""
        return handling.handle(self._layout, [incident], how, self._approver, why)[0]

    def _ask(self, seconds: float, **message: object) -> wire.Message:
        try:
            with wire.connect(self._socket) as sock:
                sock.settimeout(seconds)
                return wire.ask(sock, message)
        except OSError as error:
            raise AgentwatchError(f"cannot reach the daemon: {error.strerror or error}") from None
