"""Tool calls in the responses API.

A blocked call becomes a message in the same place, so the other items keep their indexes.
"""

import hashlib
from collections.abc import Sequence

from agentwatch.bridges import jsontext
from agentwatch.bridges.gateway.apis.exchange import (
    Prompt,
    Ruling,
    ToolCall,
    ToolResult,
    document,
    members,
    string,
    text_of,
)
from agentwatch.bridges.jsontext import Json

# The kinds of call whose arguments are streamed as text: the field, and the events' prefix.
STREAMED = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
# Where shell, patch, computer and other built-in tools that the client runs keep their arguments.
_OBJECT_KEYS = ("arguments", "action", "operation")


def prompt(request: Json) -> Prompt:
    found = Prompt(previous=string(request.get("previous_response_id")))
    if instructions := text_of(request.get("instructions")):
        found.system.append(instructions)
    items = jsontext.objects(request.get("input"))
    spoken = (n for n, item in enumerate(items) if item.get("role") == "assistant" or is_call(item))
    answered = max(spoken, default=-1)
    tools: dict[str, str] = {}
    for number, item in enumerate(items):
        call_id = string(item.get("call_id")) or ""
        if item.get("role") in ("system", "developer"):
            found.system.append(text_of(item.get("content")))
        elif is_call(item):
            tools[call_id] = _tool(item)
        elif call_id and "output" in item:
            text = text_of(item["output"])
            found.results.append(ToolResult(call_id, tools.get(call_id), text, number > answered))
    return found


def answering(request: Json, refusals: dict[str, str]) -> Json:
    """The upstream remembers the calls that the client never saw, and wants their results."""
    given = request.get("input") or []
    items = given if isinstance(given, list) else [{"role": "user", "content": given}]
    outputs = [
        {"type": "function_call_output", "call_id": call_id, "output": refusal}
        for call_id, refusal in refusals.items()
    ]
    return {**request, "input": outputs + items}


def is_call(item: Json) -> bool:
    """Is it for the client to run? Tools that the provider runs itself have no `call_id`."""
    kind = string(item.get("type")) or ""
    if kind in STREAMED or kind == "mcp_approval_request":
        return True
    return kind.endswith("_call") and item.get("call_id") is not None


def _tool(item: Json) -> str:
    return string(item.get("name")) or str(item["type"]).removesuffix("_call")


def call_in(item: Json) -> ToolCall:
    call_id = item.get("call_id") or item.get("id")
    if item["type"] == "function_call":
        return ToolCall.of(call_id, item.get("name"), item.get("arguments"))
    if item["type"] == "custom_tool_call":
        return ToolCall.of(call_id, item.get("name"), {"input": item.get("input")})
    if key := _object_key(item):
        return ToolCall.of(call_id, _tool(item), item[key])
    rest = {k: v for k, v in item.items() if k not in ("type", "id", "call_id", "status")}
    return ToolCall.of(call_id, _tool(item), rest)


def _object_key(item: Json) -> str | None:
    keys = [key for key in (*_OBJECT_KEYS, "actions") if item.get(key) is not None]
    return keys[0] if len(keys) == 1 and keys[0] in _OBJECT_KEYS else None


def under(item: Json, ruling: Ruling) -> Json:
    if ruling.refusal:
        digest = hashlib.sha256(jsontext.dumps(item).encode()).hexdigest()
        return {
            "type": "message",
            "id": f"msg_{digest[:32]}",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": ruling.refusal, "annotations": []}],
        }
    if ruling.args is None:
        return item
    if item["type"] != "custom_tool_call" and (key := _object_key(item)):
        as_text = isinstance(item[key], str)
        return {**item, key: jsontext.dumps(ruling.args) if as_text else ruling.args}
    return {**item, **ruling.args}


class WholeResponse:
    def __init__(self, body: bytes) -> None:
        self._raw = body
        self._reply = document(body)
        self.id = string(self._reply.get("id"))

    def calls(self) -> list[ToolCall]:
        return [call_in(item) for item in members(self._reply, "output") if is_call(item)]

    def release(self, rulings: Sequence[Ruling]) -> bytes:
        if all(ruling == Ruling() for ruling in rulings):
            return self._raw
        remaining = iter(rulings)
        self._reply["output"] = [
            under(item, next(remaining)) if is_call(item) else item
            for item in self._reply["output"]
        ]
        return jsontext.dumps(self._reply).encode()
