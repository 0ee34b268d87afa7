"""JSON-RPC as MCP uses it."""

from typing import Any

from agentwatch.bridges import jsontext
from agentwatch.bridges.jsontext import Json

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020

# What makes a server work. The rest a client may need in order to answer the server during a call.
TAKE_TURNS = ("tools/call", "resources/read", "prompts/get", "completion/complete")

_RESERVED = "io.modelcontextprotocol/"


class Invalid(Exception):
    """A message that is not relayed. If `is_reply`, someone waits for it under that id."""

    def __init__(
        self, code: int, message: str, request_id: Any = None, is_reply: bool = False
    ) -> None:
        super().__init__(message)
        self.request_id = request_id
        self.is_reply = is_reply
        self.reply = error(request_id, code, message)


def check_call(request: Json) -> None:
    """Refuse a `tools/call` that a server could read as another."""
    request_id, params = request.get("id"), request.get("params")
    if request_id is None:
        raise Invalid(INVALID_REQUEST, "tools/call has no `id`")
    if not isinstance(params, dict) or not isinstance(params.get("name"), str):
        raise Invalid(INVALID_PARAMS, "tools/call: `params.name` is not a string", request_id)
    if miscased(params, ("name", "arguments", "task")):
        raise Invalid(INVALID_PARAMS, "tools/call: a key of `params` is miscased", request_id)
    try:
        jsontext.arguments({} if params.get("arguments") is None else params["arguments"])
    except ValueError as problem:
        raise Invalid(INVALID_PARAMS, f"`params.arguments`: {problem}", request_id) from None


def miscased(fields: Json, names: tuple[str, ...]) -> bool:
    """Go's JSON reader takes "Method" for "method"."""
    return any(key not in names and key.casefold() in names for key in fields)


def inner(message: Json, *keys: str) -> Json:
    """The object at that path, or an empty one."""
    for key in keys:
        value = message.get(key)
        message = value if isinstance(value, dict) else {}
    return message


def version_of(request: Json) -> str | None:
    """Since protocol 2026-07-28 there is no handshake, and each request names its version."""
    version = inner(request, "params", "_meta").get(_RESERVED + "protocolVersion")
    return version if isinstance(version, str) else None


def envelope(request: Json) -> Json:
    """The params by which a request of the relay's own speaks the protocol of a client's."""
    meta = inner(request, "params", "_meta")
    names = [_RESERVED + name for name in ("protocolVersion", "clientInfo", "clientCapabilities")]
    own = {name: meta[name] for name in names if name in meta}
    return {"_meta": own} if own else {}


def result(request_id: Any, body: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": body}


def error(request_id: Any, code: int, message: str) -> Json:
    body = {"code": code, "message": f"agentwatch mcp: {message}"}
    return {"jsonrpc": "2.0", "id": request_id, "error": body}


def no_reply(request_id: Any) -> Json:
    return error(request_id, INTERNAL_ERROR, "the server ended without answering")


def tool_error(request: Json, text: str) -> Json:
    """A result rather than a protocol error, since a result is what the model gets to read."""
    content = [{"type": "text", "text": text}]
    return result(request["id"], {"content": content, "isError": True, "resultType": "complete"})
