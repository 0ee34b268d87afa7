"""Mends the request that follows a blocked call in the responses API.

The client saw a message where the upstream made a call. An upstream that keeps the history wants
that call answered. One that is sent the history knows nothing of the message's id, and wants each
reasoning item followed by the item that it led to.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from agentwatch.bridges import jsontext
from agentwatch.bridges.gateway.apis.exchange import REFUSAL, string, text_of
from agentwatch.bridges.gateway.apis.responses_items import (
    STAND_IN,
    call_id_of,
    is_result,
    kind_of,
)
from agentwatch.bridges.jsontext import Json

# One white pixel. The result of a computer call can only be a screenshot.
_BLANK = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)
_ID_IS_OPTIONAL = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call")


class Withheld(NamedTuple):
    """A call that the client never saw."""

    item: Json
    refusal: str


def answer(call: Json, refusal: str) -> list[Json]:
    """The result that this kind of call takes. If that has no room for text, also a message."""
    kind, call_id = kind_of(call), call_id_of(call)
    result: Json = {"type": f"{kind}_output", "call_id": call_id, "output": refusal}
    note: Json = {"role": "user", "content": refusal}
    if isinstance(call.get("caller"), dict):
        result["caller"] = call["caller"]
    if kind == "mcp_approval_request":
        denial = {"approval_request_id": call_id, "approve": False, "reason": refusal}
        return [{"type": "mcp_approval_response", **denial}]
    if kind == "tool_search_call":
        nothing: Json = {"call_id": call_id, "execution": "client", "tools": []}
        return [{"type": "tool_search_output", **nothing}, note]
    if kind == "computer_call":
        result["output"] = {"type": "computer_screenshot", "image_url": _BLANK}
        if checks := jsontext.objects(call.get("pending_safety_checks")):
            result["acknowledged_safety_checks"] = checks  # of an action that was never taken
        return [result, note]
    if kind == "shell_call":
        outcome = {"type": "exit", "exit_code": 1}
        result["output"] = [{"stdout": "", "stderr": refusal, "outcome": outcome}]
        action = call.get("action")
        if isinstance(action, dict) and action.get("max_output_length") is not None:
            result["max_output_length"] = action["max_output_length"]
    elif kind == "apply_patch_call":
        result["status"] = "failed"
    elif kind == "local_shell_call":
        result["id"] = call_id
    elif kind == "video_read_call":
        result |= {"execution": "client", "status": "completed"}
    return [result]


def mended(
    request: Json, owed: Mapping[str, list[Json]], recall: Callable[[str], Withheld | None]
) -> Json | None:
    """None if nothing needs mending. `owed` has the answers to calls that the upstream keeps."""
    given = request.get("input") or []
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    if not isinstance(given, list) or len(jsontext.objects(given)) != len(given):
        return None  # saying what is wrong is the upstream's job
    answered = {call_id_of(item) for item in given if is_result(item)}
    due = [item for call_id, items in owed.items() if call_id not in answered for item in items]
    history = _History(due)
    for item in given:
        withheld = recall(_id(item)) if _id(item).startswith(STAND_IN) else None
        if withheld and call_id_of(withheld.item) in owed:
            continue
        if withheld:
            history.restore(withheld)
        elif _is_stand_in(item):
            history.keep_as_text(item)
        else:
            history.add(item)
    found = history.finished()
    return None if found == given else {**request, "input": found}


class _History:
    def __init__(self, due: list[Json]) -> None:
        self._items: list[Json] = []
        self._due = due
        self._unreasoned = False  # the model's turn has lost its reasoning item
        self._answer_first()

    def add(self, item: Json) -> None:
        if is_result(item) or item.get("role") in ("user", "system", "developer"):
            self._unreasoned = False
            self._answer_first()
        elif _is_reasoning(item):
            self._unreasoned = False
        elif self._unreasoned:  # by its id, the upstream would ask for that reasoning item
            item = _without_id(item)
        self._items.append(item)

    def restore(self, withheld: Withheld) -> None:
        self.add({key: value for key, value in withheld.item.items() if key != "created_by"})
        self._due += answer(*withheld)

    def keep_as_text(self, stand_in: Json) -> None:
        """For a call that is not remembered."""
        while self._items and _is_reasoning(self._items[-1]) and _id(self._items[-1]):
            self._items.pop()
            self._unreasoned = True
        if "content" in stand_in:
            self._items.append(_without_id(stand_in))

    def finished(self) -> list[Json]:
        self._answer_first()
        return self._items

    def _answer_first(self) -> None:
        """Answers come once the model's turn has ended, ahead of what the client adds."""
        self._items += sorted(self._due, key=lambda item: not is_result(item))
        self._due = []


def _id(item: Json) -> str:
    return string(item.get("id")) or ""


def _is_stand_in(item: Json) -> bool:
    """Some clients drop a message's id."""
    if _id(item) or item.get("role") != "assistant":
        return _id(item).startswith(STAND_IN)
    return text_of(item.get("content")).startswith(REFUSAL)


def _is_reasoning(item: Json) -> bool:
    referred = kind_of(item) in ("item_reference", "") and _id(item).startswith("rs_")
    return referred or kind_of(item) == "reasoning"


def _without_id(item: Json) -> Json:
    if item.get("role") == "assistant" and "id" in item:
        return {"role": "assistant", "content": text_of(item.get("content"))}
    if kind_of(item) in _ID_IS_OPTIONAL:
        return {key: value for key, value in item.items() if key != "id"}
    return item
