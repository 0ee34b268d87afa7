"""Tool calls in the chat completions API."""

from collections.abc import Iterator, Sequence

from agentwatch.bridges import jsontext
from agentwatch.bridges.gateway.apis import react
from agentwatch.bridges.gateway.apis.exchange import (
    BadReply,
    Prompt,
    Ruling,
    ToolCall,
    ToolResult,
    document,
    member,
    members,
    string,
    text_of,
)
from agentwatch.bridges.jsontext import Json

CALL_KEYS = ("tool_calls", "function_call")  # the second is the API's older form


def prompt(request: Json) -> Prompt:
    found = Prompt()
    messages = jsontext.objects(request.get("messages"))
    answered = max((n for n, m in enumerate(messages) if m.get("role") == "assistant"), default=-1)
    tools: dict[str | None, str | None] = {}
    for number, message in enumerate(messages):
        role = message.get("role")
        if role in ("system", "developer"):
            found.system.append(text_of(message.get("content")))
        elif role in ("tool", "function"):
            call_id = string(message.get("tool_call_id")) or ""
            tool = tools.get(call_id) or string(message.get("name"))
            text = text_of(message.get("content"))
            found.results.append(ToolResult(call_id, tool, text, number > answered))
        elif role == "assistant" and isinstance(message.get("content"), str):
            found.results += react.observed(message["content"], number == answered)
        for entry in jsontext.objects(message.get("tool_calls")):
            for body in jsontext.objects([entry.get("function"), entry.get("custom")]):
                tools[string(entry.get("id"))] = string(body.get("name"))
    return found


def text_format(request: Json) -> react.Format | None:
    """Set if the request asks for calls as text. CrewAI may ask in the first user message."""
    opening = jsontext.objects(request.get("messages"))[:2]
    text = "\n".join(text_of(message.get("content")) for message in opening)
    return None if request.get("tools") else react.Format.asked_for(text)


def calls_in(message: Json, as_text: react.Format | None) -> Iterator[ToolCall]:
    if as_text and (written := as_text.call(text_of(message.get("content")))):
        yield written
    for entry in members(message, "tool_calls"):
        function, custom = member(entry, "function"), member(entry, "custom")
        if function and custom:
            raise BadReply("a tool call is both a function and a custom tool")
        if custom:
            yield ToolCall.of(entry.get("id"), custom.get("name"), {"input": custom.get("input")})
        else:
            yield ToolCall.of(entry.get("id"), function.get("name"), function.get("arguments"))
    if function := member(message, "function_call"):
        yield ToolCall.of(None, function.get("name"), function.get("arguments"))


def apply(message: Json, rulings: Iterator[Ruling], as_text: react.Format | None) -> str:
    """Take blocked calls out of a message, and constrain others. Returns the refusals."""
    if as_text and as_text.call(text := text_of(message.get("content"))):
        message["content"] = as_text.ruled(text, next(rulings))
    refusals = []

    def passes(entry: Json) -> bool:
        ruling = next(rulings)
        if ruling.refusal:
            refusals.append(ruling.refusal)
        elif ruling.args is not None and entry.get("custom"):
            entry["custom"]["input"] = ruling.args["input"]
        elif ruling.args is not None:
            entry["function"]["arguments"] = jsontext.dumps(ruling.args)
        return not ruling.refusal

    kept = [entry for entry in members(message, "tool_calls") if passes(entry)]
    message.pop("tool_calls", None)
    if kept:
        message["tool_calls"] = kept
    if message.get("function_call") and not passes({"function": message["function_call"]}):
        del message["function_call"]
    return "\n".join(refusals)


def settle(choice: Json, message: Json) -> None:
    if choice.get("finish_reason") in CALL_KEYS and not any(map(message.get, CALL_KEYS)):
        choice["finish_reason"] = "stop"


class WholeChat:
    def __init__(self, body: bytes, as_text: react.Format | None = None) -> None:
        self._raw = body
        self._as_text = as_text
        self._reply = document(body)
        self.id = string(self._reply.get("id"))

    def calls(self) -> list[ToolCall]:
        choices = members(self._reply, "choices")
        if any(member(choice, "delta").get(key) for choice in choices for key in CALL_KEYS):
            raise BadReply("a reply that is not streamed has a call in `delta`")
        messages = (member(choice, "message") for choice in choices)
        return [call for message in messages for call in calls_in(message, self._as_text)]

    def release(self, rulings: Sequence[Ruling]) -> bytes:
        if not rulings or (not self._as_text and all(r == Ruling() for r in rulings)):
            return self._raw
        remaining = iter(rulings)
        for choice in members(self._reply, "choices"):
            message = member(choice, "message")
            if refusals := apply(message, remaining, self._as_text):
                said = text_of(message.get("content"))
                message["content"] = f"{said}\n\n{refusals}" if said else refusals
                settle(choice, message)
        return jsontext.dumps(self._reply).encode()
