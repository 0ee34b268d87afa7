"""Lets an MCP server leave a call that waits for the client's input, and take it up again."""

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.wire import Message
from agentwatch.daemon.calls import requests
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.state.live import LiveRun


def lend(calls: Calls, run: LiveRun, pid: int, message: Message) -> Message:
    """The answer has the call's breaches so far."""
    server = message.get("server")
    if type(server) is not int or not 0 <= server < 1 << 31:
        raise AgentwatchError("a call's server must be a process id, or 0 for none")
    with run.lock:
        call = run.open.get(requests.name(message, "uid") or "")
        if call is None or call.pid != pid or not call.granted:
            raise AgentwatchError("this process has no such call open")
        calls.slots.lend(run, call, server)
        troubled = calls.slots.is_troubled(call)
    if troubled:
        calls.catch_up(run)
    return {"breaches": call.breaches}
