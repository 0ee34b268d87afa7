"""Tool calls in a streamed chat completion."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agentwatch.bridges import jsontext, sse
from agentwatch.bridges.gateway.apis import chat, react
from agentwatch.bridges.gateway.apis.exchange import (
    BadReply,
    Refused,
    Ruling,
    ToolCall,
    document,
    member,
    members,
    position,
    text_of,
)
from agentwatch.bridges.jsontext import Json


@dataclass
class _Pieces:
    """One streamed call, so far."""

    entry: Json = field(default_factory=dict)
    name: str = ""
    text: list[str] = field(default_factory=list)
    custom: bool = False

    def add(self, part: Json) -> None:
        self.custom |= bool(part.get("custom"))
        body = member(part, "custom") or member(part, "function")
        name, text = body.get("name") or "", body.get("arguments") or body.get("input") or ""
        if not isinstance(name, str) or len(self.name) > 1024:
            raise BadReply("a tool's name is not a short string")
        if name != self.name:  # some servers repeat it in every piece
            self.name += name
        self.text.append(text if isinstance(text, str) else jsontext.dumps(text))
        for key, value in part.items():
            if value and key not in ("index", "function", "custom"):
                self.entry[key] = value

    def joined(self) -> Json:
        kind, key = ("custom", "input") if self.custom else ("function", "arguments")
        return {**self.entry, "type": kind, kind: {"name": self.name, key: "".join(self.text)}}


@dataclass
class _Choice:
    calls: list[_Pieces] = field(default_factory=list)
    by_index: dict[int | None, _Pieces] = field(default_factory=dict)
    legacy: _Pieces | None = None
    held_text: list[str] = field(default_factory=list)
    spoke: bool = False
    finished: bool = False

    def take(self, delta: Json) -> None:
        for part in members(delta, "tool_calls"):
            index, call_id = position(part, "index"), part.get("id")
            pieces = self.by_index.get(index)
            # Some servers give every call the same index, or none: a new id is a new call.
            if pieces is None or (call_id and pieces.entry.get("id", call_id) != call_id):
                pieces = self.by_index[index] = _Pieces()
                self.calls.append(pieces)
            pieces.add(part)
        if function := member(delta, "function_call"):
            self.legacy = self.legacy or _Pieces()
            self.legacy.add({"function": function})

    def message(self) -> Json:
        message: Json = {"tool_calls": [pieces.joined() for pieces in self.calls]}
        if self.held_text:
            message["content"] = "".join(self.held_text)
        if self.legacy:
            message["function_call"] = self.legacy.joined()["function"]
        return message


class StreamedChat:
    """Text passes as it comes. No piece of a call does: each is sent whole once it is judged.

    So the client cannot put the pieces together differently from the gateway.
    """

    keep_alive = sse.KEEP_ALIVE

    def __init__(self, as_text: react.Format | None = None) -> None:
        self._as_text = as_text
        self.id: str | None = None
        self.ended = self.failed = False
        self._choices: dict[int, _Choice] = {}
        self._envelope: Json = {}
        self._held: list[Json] = []
        self._last = b""

    def feed(self, event: sse.SseEvent) -> bytes:
        if event.data.startswith(b"[DONE]"):
            self.ended, self._last = True, event.raw
            return b""
        if not event.data:
            return event.raw
        chunk = document(event.data)
        self.failed |= bool(chunk.get("error"))
        choices = members(chunk, "choices")
        taken = [self._take(choice) for choice in choices]
        if any(taken):
            self._envelope = {k: v for k, v in chunk.items() if k not in ("choices", "usage")}
        finishing = self._envelope and any(choice.get("finish_reason") for choice in choices)
        if (self._held or finishing) and not self.failed:
            self._held.append(chunk)
            return b""
        return sse.encode(chunk) if any(taken) else event.raw

    def _take(self, choice: Json) -> bool:
        state = self._choices.setdefault(position(choice, "index") or 0, _Choice())
        delta = member(choice, "delta")
        state.take(delta)
        state.spoke |= bool(delta.get("content"))
        state.finished |= bool(choice.get("finish_reason"))
        # Some servers repeat the whole message beside each delta.
        parts = (delta, member(choice, "message"))
        removed = [part.pop(key, None) for part in parts for key in chat.CALL_KEYS]
        if self._as_text and delta.get("content"):  # any of it may turn out to be a call
            state.held_text.append(text_of(delta.pop("content")))
            return True
        return any(removed)

    def whole(self) -> bool:
        choices = self._choices.values()
        return self.ended or (bool(choices) and all(choice.finished for choice in choices))

    def calls(self) -> list[ToolCall]:
        messages = (choice.message() for choice in self._choices.values())
        return [call for message in messages for call in chat.calls_in(message, self._as_text)]

    def release(self, rulings: Sequence[Ruling]) -> bytes:
        remaining, chunks = iter(rulings), []
        deltas = {index: choice.message() for index, choice in self._choices.items()}
        for index, delta in deltas.items():
            if refusals := chat.apply(delta, remaining, self._as_text):
                gap = "\n\n" if self._choices[index].spoke else ""
                delta["content"] = delta.get("content", "") + gap + refusals
            for number, entry in enumerate(delta.get("tool_calls", ())):
                entry["index"] = number
            if delta:
                choice: Json = {"index": index, "delta": delta, "finish_reason": None}
                chunks.append({**self._envelope, "choices": [choice]})
        for chunk in self._held:
            for choice in members(chunk, "choices"):
                chat.settle(choice, deltas[choice.get("index") or 0])
        return b"".join(map(sse.encode, chunks + self._held)) + self._last

    def error(self, refused: Refused) -> bytes:
        return sse.encode({"error": refused.error})
