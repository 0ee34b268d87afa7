"""One `tools/call` as a call: through the gate, to the server, and back."""

import asyncio
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentwatch.analysis.threats.heuristics import strings
from agentwatch.bridges import jsontext
from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import rpc
from agentwatch.bridges.mcp.catalog import CatalogEntry
from agentwatch.bridges.mcp.waiting import unless
from agentwatch.core.client import RESULT_PREFIX, Breach, CallOutcome, Client
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.party import NOBODY, Party
from agentwatch.core.tracing import traceparent
from agentwatch.shim.plain_json import result_bytes

_MAX_SIGNALS = 4
_AGENTS_IDS = ("claudecode/toolUseId", "callId")  # Claude Code's and Codex's
_PARTY = ("agentwatch/session", "agentwatch/user")  # in `_meta`
_WORDS_OF_A_BLOCK = ("uri", "name", "title", "description", "text")


@dataclass
class Opened:
    uid: str
    request: Json  # the client's latest: a call that asked for input has had several
    constrained: Json | None = None  # the arguments, if the gate changed them
    asked: str = ""  # the text of its requests for input

    def for_the_server(self) -> Json:
        if self.constrained is None:
            return self.request
        return {**self.request, "params": {**self.request["params"], "arguments": self.constrained}}


class Ended(NamedTuple):
    reply: Json | None
    killed: bool  # for a breach


class RelayedCalls:
    """The daemon is asked on other threads, as it may take its time."""

    def __init__(self, role: str | None, party: Party = NOBODY) -> None:
        self._client = Client()
        self._role, self._party = role, party

    async def begin(
        self, request: Json, server: int, entry: CatalogEntry | None, cancelled: asyncio.Event
    ) -> Opened | None:
        """From here on the server acts as this call. None if it was cancelled. Raises Blocked."""
        params = request["params"]
        meta = rpc.inner(params, "_meta")
        given, span = map(meta.get, _AGENTS_IDS), traceparent.parse(meta.get("traceparent"))
        call_id = next((each for each in given if isinstance(each, str)), str(request["id"]))
        tool = params["name"]
        reply = await asyncio.to_thread(
            self._client.begin,
            tool,
            call_id,
            self._role,
            params.get("arguments") or {},
            source=entry and {"sha256": entry.sha256, "module": "mcp", "qualname": tool},
            signals=(entry.change + entry.wording)[:_MAX_SIGNALS] if entry else [],
            server=server,
            traceparent=span and str(span),
            party=self._party,
            framework=_clients_party(rpc.inner(params, "_meta")),
        )
        while reply.get("pending") and not cancelled.is_set():
            waiting = asyncio.to_thread(self._client.wait, reply["uid"], tool, call_id)
            reply = await unless(cancelled, waiting) or reply
        call = Opened(reply["uid"], request, reply.get("args"))
        if cancelled.is_set():
            await self.end(call, None)
            return None
        return call

    async def pause(self, call: Opened, reply: Json) -> bool:
        """The server stops acting as the call, which stays open. False if it has to end instead."""
        inputs = list(strings(rpc.inner(reply, "result", "inputRequests")))
        text = "\n".join(reversed(inputs))[:RESULT_PREFIX]
        await asyncio.to_thread(self._client.piece, call.uid, text)
        call.asked = f"{call.asked}\n{text}"[:RESULT_PREFIX]
        return await self.lend(call, 0)

    async def lend(self, call: Opened, server: int) -> bool:
        """The server with that pid acts as the call. False if the call cannot go on."""
        message = {"op": "lend", "uid": call.uid, "server": server}
        try:
            answer = await asyncio.to_thread(self._client.request, message)
        except (AgentwatchError, OSError):
            return False
        return "error" not in answer and not _has_kill(answer["breaches"])

    async def end(self, call: Opened, reply: Json | None) -> Ended:
        """End the grant. The reply to give tells the model of any breach."""
        return await asyncio.to_thread(self._end, call, reply)

    def _end(self, call: Opened, reply: Json | None) -> Ended:
        request, data, text = call.request, None, call.asked or None
        if reply:
            reply = {**reply, "id": request["id"]}
            try:
                data = result_bytes(reply.get("result", reply.get("error")))
            except ValueError as error:
                reply = rpc.error(request["id"], rpc.INTERNAL_ERROR, f"in the result, {error}")
            text = _text(reply) + call.asked
        breaches, notice = self._client.end(call.uid, _outcome(reply), data, text)
        killed = _has_kill(breaches)
        if not notice:
            return Ended(reply, killed)
        # A kill comes after the effect, so the reply may hold what the server should not have read.
        if killed or not reply or not isinstance(reply.get("result"), dict):
            return Ended(rpc.tool_error(request, notice), killed)
        result = reply["result"]
        content = [*jsontext.objects(result.get("content")), {"type": "text", "text": notice}]
        return Ended({**reply, "result": {**result, "content": content}}, killed)


def _clients_party(meta: Json) -> Party:
    return Party.of(*(name if isinstance(name, str) else None for name in map(meta.get, _PARTY)))


def _has_kill(breaches: list[Breach]) -> bool:
    return any(breach["outcome"] == "killed" for breach in breaches)


def _outcome(reply: Json | None) -> CallOutcome:
    """A server's SDK turns a tool's exception into a result with `isError`."""
    if not reply:
        return "killed"
    return "raised" if "error" in reply or rpc.inner(reply, "result").get("isError") else "returned"


def _text(reply: Json) -> str:
    """What the model will read, without images and sounds."""
    result, error = rpc.inner(reply, "result"), rpc.inner(reply, "error")
    said: list[Any] = [error.get("message"), error.get("data")]
    for block in jsontext.objects(result.get("content")):
        said += [block.get(key) for key in _WORDS_OF_A_BLOCK]
        said.append(rpc.inner(block, "resource").get("text"))
    # Any JSON value since protocol 2026-07-28. An SDK wraps a plain result in this one key.
    structured = result.get("structuredContent")
    is_wrapped = isinstance(structured, dict) and list(structured) == ["result"]
    said.append(result["structuredContent"]["result"] if is_wrapped else structured)
    return "\n".join(dict.fromkeys(text for each in said for text in strings(each)))
