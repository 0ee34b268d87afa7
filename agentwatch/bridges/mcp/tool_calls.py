"""One `tools/call` as a call: through the gate, to the server, and back."""

from collections.abc import Callable
from typing import NamedTuple

from agentwatch.analysis.threats.heuristics import strings
from agentwatch.bridges import jsontext
from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import rpc
from agentwatch.bridges.mcp.catalog import CatalogEntry
from agentwatch.core.client import CallOutcome, Client
from agentwatch.core.errors import Blocked
from agentwatch.shim.plain_json import result_bytes

_MAX_SIGNALS = 4


class Opened(NamedTuple):
    uid: str
    request: Json  # with its arguments constrained


class Ended(NamedTuple):
    reply: Json | None
    killed: bool  # for a breach


class RelayedCalls:
    def __init__(self, role: str | None) -> None:
        self._client = Client()
        self._role = role

    def begin(
        self, request: Json, server: int, entry: CatalogEntry | None, cancelled: Callable[[], bool]
    ) -> Opened:
        """From here to `end`, the server acts as this call. Raises Blocked."""
        params = request["params"]
        given = rpc.inner(params, "_meta").get("claudecode/toolUseId")
        call_id = given if isinstance(given, str) else str(request["id"])
        tool = params["name"]
        reply = self._client.begin(
            tool,
            call_id,
            self._role,
            params.get("arguments") or {},
            source=entry and {"sha256": entry.sha256, "module": "mcp", "qualname": tool},
            signals=(entry.change + entry.wording)[:_MAX_SIGNALS] if entry else [],
            server=server,
        )
        while reply.get("pending") and not cancelled():
            reply = self._client.wait(reply["uid"], tool, call_id)
        if cancelled():
            self.end(Opened(reply["uid"], request), None)
            raise Blocked("the client cancelled it", tool, call_id)
        if "args" in reply:
            request = {**request, "params": {**params, "arguments": reply["args"]}}
        return Opened(reply["uid"], request)

    def end(self, call: Opened, reply: Json | None) -> Ended:
        """End the grant. The reply to give tells the model of any breach."""
        data = text = None
        if reply:
            text = _text(reply)
            try:
                data = result_bytes(reply.get("result", reply.get("error")))
            except ValueError as error:
                reply = rpc.error(reply["id"], rpc.INTERNAL_ERROR, f"in the result, {error}")
        breaches, notice = self._client.end(call.uid, _outcome(reply), data, text)
        request_id = call.request["id"]
        killed = any(breach["outcome"] == "killed" for breach in breaches)
        if not notice:
            return Ended(reply, killed)
        # A kill comes after the effect, so the reply may hold what the server should not have read.
        if killed or not reply or not isinstance(reply.get("result"), dict):
            return Ended(rpc.tool_error(request_id, notice), killed)
        result = reply["result"]
        content = [*jsontext.objects(result.get("content")), {"type": "text", "text": notice}]
        return Ended({**reply, "result": {**result, "content": content}}, killed)


def _outcome(reply: Json | None) -> CallOutcome:
    """A server's SDK turns a tool's exception into a result with `isError`."""
    if not reply:
        return "killed"
    return "raised" if "error" in reply or rpc.inner(reply, "result").get("isError") else "returned"


def _text(reply: Json) -> str:
    """What the model will read, without images and sounds."""
    result = rpc.inner(reply, "result")
    blocks = jsontext.objects(result.get("content"))
    texts = [block.get("text") or rpc.inner(block, "resource").get("text") for block in blocks]
    found = dict.fromkeys(strings([rpc.inner(reply, "error").get("message"), *reversed(texts)]))
    values = list(rpc.inner(result, "structuredContent").values())
    return "\n".join(found | dict.fromkeys(strings(values)))
