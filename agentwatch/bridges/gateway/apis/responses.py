"""Requests and whole replies of the responses API."""

from collections.abc import Sequence

from agentwatch.bridges import jsontext
from agentwatch.bridges.gateway.apis import responses_items as items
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


def prompt(request: Json) -> Prompt:
    named = request.get("conversation")
    conversation = string(named.get("id") if isinstance(named, dict) else named)
    previous = string(request.get("previous_response_id")) or conversation
    found = Prompt(previous=previous, conversation=conversation)
    if instructions := text_of(request.get("instructions")):
        found.system.append(instructions)
    given = jsontext.objects(request.get("input"))
    spoken = (n for n, i in enumerate(given) if i.get("role") == "assistant" or items.is_call(i))
    answered = max(spoken, default=-1)
    tools: dict[str, str] = {}
    for number, item in enumerate(given):
        call_id = items.call_id_of(item)
        if items.is_call(item):
            tools[call_id] = items.tool_of(item)
        elif items.is_result(item):
            text = items.result_of(item)
            found.results.append(ToolResult(call_id, tools.get(call_id), text, number > answered))
        elif item.get("role") in ("system", "developer") and "content" in item:
            found.system.append(text_of(item["content"]))
    return found


def kept_id(response: Json) -> str | None:
    """A response that failed adds nothing to its conversation, and cannot be continued."""
    return None if response.get("status") == "failed" else string(response.get("id"))


class WholeResponse:
    def __init__(self, request: Json, body: bytes) -> None:
        self._raw = body
        self._reply = document(body)
        self._offer = items.Offer(request or self._reply)  # which repeats the tools, when fetched
        self.id = kept_id(self._reply)

    def calls(self) -> list[ToolCall]:
        output = members(self._reply, "output")
        results = items.results_in(output)
        return [self._offer.call_in(item, results) for item in output if items.is_call(item)]

    def release(self, rulings: Sequence[Ruling]) -> bytes:
        if all(ruling == Ruling() for ruling in rulings):
            return self._raw
        remaining = iter(rulings)
        self._reply["output"] = [
            items.under(item, next(remaining)) if items.is_call(item) else item
            for item in self._reply["output"]
        ]
        return jsontext.dumps(self._reply).encode()
