"""Tool calls in Anthropic's messages API."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentwatch.bridges import jsontext
from agentwatch.bridges.gateway.apis.exchange import (
    Prompt,
    Refused,
    Ruling,
    ToolCall,
    ToolResult,
    document,
    members,
    qualified,
    string,
    text_of,
)
from agentwatch.bridges.jsontext import Json

_HOSTED = ("server_tool_use", "mcp_tool_use")
_ERROR_TYPES = {403: "permission_error", 504: "timeout_error"}
# Where the blocks of a result keep text, or other blocks.
_TEXT_KEYS = ("title", "text", "stdout", "stderr", "content", "source")


def prompt(request: Json) -> Prompt:
    found = Prompt()
    if system := text_of(request.get("system")):
        found.system.append(system)
    messages = jsontext.objects(request.get("messages"))
    answered = max((n for n, m in enumerate(messages) if m.get("role") == "assistant"), default=-1)
    tools: dict[str, str | None] = {}
    for number, message in enumerate(messages):
        if message.get("role") == "system":
            found.system.append(text_of(message.get("content")))
        for block in jsontext.objects(message.get("content")):
            if is_call(block):
                tools[string(block.get("id")) or ""] = string(_tool(block))
            elif call_id := string(block.get("tool_use_id")):
                ends = "" if block.get("status") == "running" else call_id
                text = _said(block.get("content"))
                found.results.append(ToolResult(ends, tools.get(call_id), text, number > answered))
    return found


def error_body(refused: Refused) -> Json:
    usual = "invalid_request_error" if refused.status < 500 else "api_error"
    error = {key: refused.error[key] for key in ("message", "code")}
    return {"type": "error", "error": {"type": _ERROR_TYPES.get(refused.status, usual), **error}}


def is_call(block: Json) -> bool:
    return (string(block.get("type")) or "").endswith("tool_use")


def is_for_client(block: Json) -> bool:
    return is_call(block) and block["type"] not in _HOSTED


def calls_in(blocks: list[Json]) -> list[ToolCall]:
    results = {string(block.get("tool_use_id")): block.get("content") for block in blocks}
    calls = []
    for block in filter(is_call, blocks):
        call = ToolCall.of(block.get("id"), _tool(block), block.get("input"))
        if not is_for_client(block):
            result, server = _said(results.get(call.id or "")), string(block.get("server_name"))
            call = replace(call, hosted=True, result=result, server=server)
        calls.append(call)
    return calls


def under(blocks: list[Json], rulings: Sequence[Ruling]) -> list[Json]:
    """Text replaces each blocked call. Only the calls' places change, and the text takes the
    first of them: the API refuses a history in which text follows a call."""
    refusals: list[Json] = []
    kept: list[Json] = []
    for block, ruling in zip(filter(is_call, blocks), rulings, strict=True):
        if ruling.refusal:
            refusals.append({"type": "text", "text": ruling.refusal})
        elif is_for_client(block):
            kept.append(block if ruling.args is None else {**block, "input": ruling.args})
    ruled = iter(refusals + kept)
    return [next(ruled) if is_for_client(block) else block for block in blocks]


def settle(holder: Json, blocks: list[Json]) -> None:
    if holder.get("stop_reason") == "tool_use" and not any(map(is_for_client, blocks)):
        holder["stop_reason"] = "end_turn"


def _tool(block: Json) -> Any:
    return qualified(block.get("toolset_name"), block.get("name"))


def _said(content: Any) -> str:
    """A result's text, also that of the documents and search results in it."""
    texts, stack = [], [content]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, list):
            stack += reversed(item)
        elif isinstance(item, dict):
            keys = (*_TEXT_KEYS, "data") if item.get("type") == "text" else _TEXT_KEYS
            stack += [item.get(key) for key in reversed(keys)]
    return "\n".join(texts)


class WholeMessage:
    def __init__(self, body: bytes) -> None:
        self._raw = body
        self._reply = document(body)
        self.id = string(self._reply.get("id"))

    def calls(self) -> list[ToolCall]:
        return calls_in(members(self._reply, "content"))

    def release(self, rulings: Sequence[Ruling]) -> bytes:
        if all(ruling == Ruling() for ruling in rulings):
            return self._raw
        self._reply["content"] = under(self._reply["content"], rulings)
        settle(self._reply, self._reply["content"])
        return jsontext.dumps(self._reply).encode()
