"""What the gateway needs to know of a request and its reply, whichever API carried them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from agentwatch.bridges import jsontext
from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.sse import SseEvent

MAX_BODY = 64 << 20
MAX_ARGUMENTS = 1 << 20
MAX_CALLS = 128
REFUSAL = "agentwatch blocked a call of "


class Refused(Exception):
    """The gateway's own answer, in the shape of the API's errors."""

    def __init__(self, status: int, code: str, message: str) -> None:
        self.status = status
        self.error: Json = {
            "message": f"agentwatch gateway: {message}",
            "type": "agentwatch_gateway_error",
            "param": None,
            "code": code,
        }


class BadReply(Exception):
    """The upstream's reply cannot be checked, so no call in it may pass."""


class ToolResult(NamedTuple):
    """A tool's result that a request hands back to the model."""

    call_id: str
    tool: str | None
    text: str
    latest: bool  # the model has not answered it yet


@dataclass
class Prompt:
    system: list[str] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    previous: str | None = None  # the id of the stored reply or conversation that it continues
    conversation: str | None = None  # the id of the stored conversation that its reply joins


@dataclass(frozen=True)
class ToolCall:
    id: str | None
    tool: str
    args: Json
    problem: str | None = None  # why it cannot be judged, which blocks it
    hosted: bool = False  # the provider runs it, so it can only be recorded
    result: str = ""  # of a hosted call, where the reply has it
    server: str | None = None  # the label of the MCP server that has the tool
    item: Json | None = field(default=None, compare=False)  # where an upstream may keep it

    @classmethod
    def of(cls, call_id: Any, tool: Any, args: Any) -> "ToolCall":
        """From a reply's fields. `args` is JSON text, or already parsed."""
        call_id = call_id[:256] if isinstance(call_id, str) else None
        if not isinstance(tool, str) or not 0 < len(tool) <= 256:
            return cls(call_id, "?", {}, "its name is missing or over 256 characters")
        text = "" if args is None else args if isinstance(args, str) else jsontext.dumps(args)
        if len(text.encode("utf-8", "replace")) > MAX_ARGUMENTS:
            return cls(call_id, tool, {}, f"its arguments are over {MAX_ARGUMENTS} bytes")
        try:
            return cls(call_id, tool, jsontext.arguments(jsontext.loads(text.strip() or "{}")))
        except ValueError as error:
            return cls(call_id, tool, {}, f"its arguments cannot be read: {error}")


def qualified(namespace: Any, name: Any) -> Any:
    """`payroll.lookup`. A deferred tool that is in no namespace comes with its own name for one."""
    if not namespace or namespace == name or not isinstance(name, str):
        return name
    return f"{namespace}.{name}"


class Ruling(NamedTuple):
    refusal: str | None = None  # the text that stands in for a blocked call
    args: Json | None = None  # set when they were constrained


class Reply(Protocol):
    """A reply that is held back: its calls, and then the same reply under their rulings."""

    id: str | None

    def calls(self) -> list[ToolCall]: ...

    def release(self, rulings: Sequence[Ruling]) -> bytes: ...


class Stream(Reply, Protocol):
    """A streamed reply. `feed` returns what may go to the client at once."""

    ended: bool  # the last event has come
    failed: bool  # the upstream reported an error itself
    keep_alive: bytes

    def feed(self, event: SseEvent) -> bytes: ...

    def whole(self) -> bool: ...

    def error(self, refused: Refused) -> bytes: ...


def document(text: bytes) -> Json:
    try:
        value = jsontext.loads(text)
    except ValueError as error:
        raise BadReply(f"it is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadReply("it is not a JSON object")
    return value


def members(parent: Json, key: str) -> list[Json]:
    """A list of objects in a reply. Any other shape might hide a call."""
    value = parent.get(key)
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadReply(f"`{key}` is not a list of objects")
    return value


def member(parent: Json, key: str) -> Json:
    value = parent.get(key)
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise BadReply(f"`{key}` is not an object")
    return value


def position(parent: Json, key: str) -> int | None:
    value = parent.get(key)
    if value is not None and not isinstance(value, int):
        raise BadReply(f"`{key}` is not a whole number")
    return value


def text_of(content: Any) -> str:
    """A message's text, given as a string or in parts."""
    if isinstance(content, str):
        return content
    parts = jsontext.objects(content)
    texts = (part.get(key) for part in parts for key in ("text", "stdout", "stderr"))
    return "\n".join(text for text in texts if isinstance(text, str))


def string(value: Any) -> str | None:
    return value if isinstance(value, str) else None
