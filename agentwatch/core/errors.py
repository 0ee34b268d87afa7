"""Failures that are the user's to mend, as opposed to bugs."""


class AgentwatchError(Exception):
    """Says what happened, where, and what to do next. Shown without a traceback."""


class DaemonDown(AgentwatchError):
    """No daemon answers on the socket."""


class DaemonStuck(AgentwatchError):
    """A daemon has the socket, and answers nothing."""


class Blocked(AgentwatchError):
    """The call was not allowed to start: none of the tool's code ran."""

    __module__ = "agentwatch"

    def __init__(self, reason: str, tool: str | None = None, call_id: str | None = None) -> None:
        super().__init__(reason, tool, call_id)
        self.reason = reason
        self.tool = tool
        self.call_id = call_id

    def __str__(self) -> str:
        call = f"call {self.call_id}" if self.call_id else "a call"
        tool = f" of {self.tool}" if self.tool else ""
        return f"agentwatch blocked {call}{tool}: {self.reason}"


class ToolError(AgentwatchError):
    """A tool under `isolate: process` died, or raised an exception that is not built in."""

    __module__ = "agentwatch"
