"""Tool calls in a streamed response."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from agentwatch.bridges import sse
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
from agentwatch.bridges.gateway.apis.responses import kept_id
from agentwatch.bridges.gateway.apis.responses_items import (
    STREAMED,
    Offer,
    call_id_of,
    is_call,
    results_in,
    under,
)
from agentwatch.bridges.jsontext import Json

_PIECES = (
    "response.function_call",
    "response.custom_tool_call",
    "response.shell_call_command",
    "response.apply_patch_call",
)
_LAST = ("response.completed", "response.incomplete", "response.failed")


class StreamedResponse:
    """Passes events until the first call, and holds the rest until the reply is complete.

    The upstream's events for a call are never sent on: new ones are made from what was judged.
    """

    keep_alive = sse.KEEP_ALIVE

    def __init__(self, request: Json) -> None:
        self._offer = Offer(request)
        self.id: str | None = None
        self.ended = self.failed = False
        self._items: dict[int, Json] = {}  # the calls that the client may run, by output index
        self._others: dict[tuple[bool, str], Json] = {}  # such as hosted calls, and their results
        self._hosted_at: set[int] = set()
        self._done: set[int] = set()
        self._places: dict[int, int] = {}  # a call's output index, by its place in the last event
        self._held: list[Json | int] = []  # events, and the output index of a call in its turn
        self._holding = False
        self._sequence = -1
        self._last: Json = {}
        self._last_raw = b""

    def feed(self, event: sse.SseEvent) -> bytes:
        if not event.data or event.data.startswith(b"[DONE]"):
            return event.raw if not event.data or self.failed else b""
        data = document(event.data)
        kind = string(data.get("type")) or ""
        response, item = member(data, "response"), member(data, "item")
        if any(map(is_call, members(data, "output"))):
            raise BadReply("an event has calls where the API has none")
        self.id = kept_id(response) if response.get("id") else self.id
        index = position(data, "output_index")
        if kind in _LAST:
            self.ended, self._last, self._last_raw = True, data, event.raw
            self._take_output(members(response, "output"))
            return b""
        if self._offer.is_for_client(item) or (index in self._items and is_call(item)):
            self._take(self._index_of(item, index), item, kind == "response.output_item.done")
            return b""
        if is_call(item) and index is not None:
            self._hosted_at.add(index)
        self._note(item)
        if (kind.startswith(_PIECES) and index not in self._hosted_at) or index in self._items:
            self._holding = True
            return b""
        others = [o for o in members(response, "output") if not self._offer.is_for_client(o)]
        stripped = len(others) != len(members(response, "output"))
        if stripped:
            response["output"] = others
        self.failed |= kind == "error" or bool(data.get("error"))
        if self._holding and not self.failed:
            self._held.append(data)
            return b""
        self._sequence = position(data, "sequence_number") or 0
        return sse.encode(data, kind) if stripped else event.raw

    def _note(self, item: Json) -> None:
        if item:
            self._others[is_call(item), call_id_of(item)] = item

    def _index_of(self, item: Json, index: int | None) -> int:
        if index is not None:
            return index
        known = (n for n, other in self._items.items() if call_id_of(other) == call_id_of(item))
        return next(known, max(self._items, default=-1) + 1)

    def _take(self, index: int, item: Json, done: bool) -> None:
        if index not in self._items:
            self._held.append(index)
        self._holding = True
        self._items[index] = item
        if done:
            self._done.add(index)

    def _take_output(self, output: list[Json]) -> None:
        """The last event repeats every item, and has the last word on each."""
        streamed = {call_id_of(item): index for index, item in self._items.items()}
        taken: set[int] = set()
        for place, item in enumerate(output):
            if self._offer.is_for_client(item) or (is_call(item) and call_id_of(item) in streamed):
                index = streamed.pop(call_id_of(item), place)
                while index in taken:
                    index += 1
                taken.add(index)
                self._places[place] = index
                self._take(index, item, done=True)
            else:
                self._note(item)

    def whole(self) -> bool:
        return self.ended

    def calls(self) -> list[ToolCall]:
        results = results_in(self._others.values())
        held = {index: self._offer.call_in(item, results) for index, item in self._items.items()}
        return [
            call if index in self._done else replace(call, problem="it was cut short")
            for index, call in held.items()
        ] + [self._offer.call_in(item, results) for item in self._others.values() if is_call(item)]

    def release(self, rulings: Sequence[Ruling]) -> bytes:
        if not self._holding:
            return self._last_raw
        pairs = zip(self._items.items(), rulings[: len(self._items)], strict=True)
        ruled = {index: under(item, ruling) for (index, item), ruling in pairs}
        for place, index in self._places.items():
            self._last["response"]["output"][place] = ruled[index]
        events: list[Json] = []
        for held in self._held:
            events += _events(held, ruled[held]) if isinstance(held, int) else [held]
        return b"".join(map(self._numbered, [*events, self._last]))

    def error(self, refused: Refused) -> bytes:
        error = refused.error
        # The flat fields are the API's; its Python client raises only on `error`.
        flat = {"code": error["code"], "message": error["message"], "param": None}
        return self._numbered({"type": "error", **flat, "error": error})

    def _numbered(self, event: Json) -> bytes:
        self._sequence += 1
        return sse.encode({**event, "sequence_number": self._sequence}, string(event.get("type")))


def _events(index: int, item: Json) -> Iterator[Json]:
    """The events that deliver one item."""
    where = {"item_id": item.get("id"), "output_index": index}
    added = {"type": "response.output_item.added", "output_index": index}
    if item["type"] == "message":
        part, where = item["content"][0], {**where, "content_index": 0}
        yield {**added, "item": {**item, "status": "in_progress", "content": []}}
        yield {"type": "response.content_part.added", **where, "part": {**part, "text": ""}}
        yield {"type": "response.output_text.delta", **where, "delta": part["text"], "logprobs": []}
        yield {"type": "response.output_text.done", **where, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **where, "part": part}
    elif item["type"] in STREAMED:
        key, prefix = STREAMED[item["type"]]
        yield {**added, "item": {**item, "status": "in_progress", key: ""}}
        yield {"type": f"{prefix}.delta", **where, "delta": item.get(key)}
        yield {"type": f"{prefix}.done", **where, "name": item.get("name"), key: item.get(key)}
    else:
        yield {**added, "item": item}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}
