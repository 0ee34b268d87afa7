"""Tool calls in a streamed message of Anthropic's API."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from agentwatch.bridges import jsontext, sse
from agentwatch.bridges.gateway.apis import messages
from agentwatch.bridges.gateway.apis.exchange import (
    BadReply,
    Refused,
    Ruling,
    ToolCall,
    document,
    member,
    members,
    position,
    string,
)
from agentwatch.bridges.jsontext import Json


@dataclass
class _Block:
    start: Json
    ended: bool = False
    pieces: list[str] = field(default_factory=list)  # of a call's input

    def joined(self) -> Json:
        text = "".join(self.pieces)
        return {**self.start, "input": text} if text else self.start


class StreamedMessage:
    """Passes events until the first call, and holds the rest until the message is complete.

    The upstream's events for a call are never sent on: new ones are made from what was judged.
    """

    keep_alive = sse.encode({"type": "ping"}, "ping")

    def __init__(self) -> None:
        self.id: str | None = None
        self.ended = self.failed = False
        self._blocks: list[_Block] = []
        # Clients take an index for a place in that list, so it must be one.
        self._places: dict[int | None, int] = {}
        self._held: list[Json | int] = []  # events, and the place of a call in its turn
        self._started = self._stopped = False
        self._last = b""

    def feed(self, event: sse.SseEvent) -> bytes:
        if not event.data:
            return event.raw
        if event.data.startswith(b"[DONE]"):
            return b""
        data = document(event.data)
        kind = string(data.setdefault("type", event.name)) or ""
        if isinstance(data.get("content"), list) or (
            kind != "content_block_start" and "content_block" in data
        ):
            raise BadReply("an event has content where the API has none")
        if kind == "message_stop":
            self.ended, self._last = True, event.raw
            return b""
        self.failed |= kind == "error"
        if kind in ("ping", "error"):
            return event.raw
        index = position(data, "index")
        if kind == "message_start":
            self._start(data)
        elif kind.startswith("content_block") and not self._take(kind, index, data):
            return b""
        elif self._held:
            self._held.append(data)
        self._stopped |= bool(member(data, "delta").get("stop_reason"))
        if self._held:
            return b""
        return event.raw if index == data.get("index") else sse.encode(data, kind)

    def _start(self, data: Json) -> None:
        """A call that code execution makes can come whole, in the first event."""
        if self._started or self._blocks:
            raise BadReply("a message starts twice")
        message = member(data, "message")
        self._started, self.id = True, string(message.get("id"))
        content = members(message, "content")
        self._blocks = [_Block(block, ended=True) for block in content]
        if any(map(messages.is_for_client, content)):
            self._held.append(data)

    def _take(self, kind: str, index: int | None, data: Json) -> bool:
        """False if the client is not to get the event."""
        if kind == "content_block_start":
            self._places[index] = len(self._blocks)
            self._blocks.append(_Block(member(data, "content_block")))
        if index not in self._places:
            return False
        place = data["index"] = self._places[index]
        block = self._blocks[place]
        block.ended |= kind == "content_block_stop"
        if piece := string(member(data, "delta").get("partial_json")):
            block.pieces.append(piece)
        if not messages.is_for_client(block.start):
            return True
        if kind == "content_block_start":
            self._held.append(place)
        return False

    def whole(self) -> bool:
        return self.ended or self._stopped

    def calls(self) -> list[ToolCall]:
        calls = messages.calls_in([block.joined() for block in self._blocks])
        blocks = (block for block in self._blocks if messages.is_call(block.start))
        return [
            call if block.ended else replace(call, problem="it was cut short")
            for call, block in zip(calls, blocks, strict=True)
        ]

    def release(self, rulings: Sequence[Ruling]) -> bytes:
        ruled = messages.under([block.joined() for block in self._blocks], rulings)
        events: list[Json] = []
        for held in self._held:
            if isinstance(held, int):
                events += _events(held, ruled[held])
                continue
            if held["type"] == "message_start":
                message = held["message"]
                message["content"] = list(map(_as_object, ruled[: len(message["content"])]))
                messages.settle(message, ruled)
            messages.settle(member(held, "delta"), ruled)
            events.append(held)
        return b"".join(sse.encode(event, string(event["type"])) for event in events) + self._last

    def error(self, refused: Refused) -> bytes:
        return sse.encode(messages.error_body(refused), "error")


def _as_object(block: Json) -> Json:
    """Outside a delta, a call's input is not text."""
    if not messages.is_for_client(block) or not isinstance(block.get("input"), str):
        return block
    return {**block, "input": ToolCall.of(None, "any", block["input"]).args}


def _events(index: int, block: Json) -> Iterator[Json]:
    """The events that deliver a call, or the text that replaces one."""
    if block["type"] == "text":
        empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        given = block.get("input") or {}
        text = given if isinstance(given, str) else jsontext.dumps(given)
        empty, delta = {**block, "input": {}}, {"type": "input_json_delta", "partial_json": text}
    yield {"type": "content_block_start", "index": index, "content_block": empty}
    yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}
