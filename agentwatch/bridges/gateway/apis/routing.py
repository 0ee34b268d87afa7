"""The APIs whose replies are gated, and which of them a request is for."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from agentwatch.bridges.gateway.apis import (
    chat,
    chat_stream,
    messages,
    messages_stream,
    responses,
    responses_stream,
)
from agentwatch.bridges.gateway.apis.exchange import Prompt, Refused, Reply, Stream
from agentwatch.bridges.jsontext import Json


class Api(NamedTuple):
    """Each is given the request's fields."""

    prompt: Callable[[Json], Prompt]
    whole: Callable[[Json, bytes], Reply]
    stream: Callable[[Json], Stream]


CHAT = Api(
    chat.prompt,
    lambda request, body: chat.WholeChat(body, chat.text_format(request)),
    lambda request: chat_stream.StreamedChat(chat.text_format(request)),
)
RESPONSES = Api(responses.prompt, responses.WholeResponse, responses_stream.StreamedResponse)
MESSAGES = Api(
    messages.prompt,
    lambda _, body: messages.WholeMessage(body),
    lambda _: messages_stream.StreamedMessage(),
)


def find(method: str, path: str) -> Api | None:
    """Reads the path as leniently as any upstream might, so that no spelling avoids the gate."""
    path = unquote(path).lower().replace("\\", "/")
    names = [name.partition(";")[0].strip() for name in path.split("/") if name]
    if "." in names or ".." in names:
        raise Refused(400, "bad_path", "the path has a `.` or `..` segment")
    if method in ("HEAD", "OPTIONS", "DELETE"):
        return None
    if "chat/completions" in "/".join(names):
        return CHAT
    if any(name.startswith("responses") for name in names):
        return RESPONSES
    # An assistant's thread has `messages` too.
    last = next(filter(None, reversed(names)), "").partition(".")[0]
    return MESSAGES if last == "messages" and "threads" not in names else None
