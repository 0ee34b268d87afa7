"""An upstream for the gateway that sends exactly the bytes it is told to, and replies to send."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
Call = tuple[str, str, Any]  # id, tool, and arguments as an object or as raw text


@dataclass
class Reply:
    chunks: Sequence[bytes | threading.Event]  # it waits at an Event
    kind: str = "application/json"
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    dropped: bool = False  # close the connection without ending the body


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Upstream(ThreadingHTTPServer):
    """Answers with `script(request)`, and keeps the requests."""

    script: Callable[[Request], Reply]

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, reply: Reply) -> None:
        self.script = lambda _: reply

    def handle_error(self, *_: Any) -> None:
        """A gateway that hangs up early is part of some tests."""

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Upstream

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body)
        self.server.requests.append(request)
        reply = self.server.script(request)
        started = False
        for chunk in reply.chunks:
            if isinstance(chunk, threading.Event):
                chunk.wait(60)
                continue
            if not started:
                started = True
                self.send_response(reply.status)
                fixed = {"Content-Type": reply.kind, "Transfer-Encoding": "chunked"}
                for name, value in {**fixed, **reply.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.close_connection = reply.dropped or not started
        if not self.close_connection:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_DELETE = do_POST

    def log_message(self, *_: Any) -> None:
        pass


def _text(args: Any) -> str:
    return args if isinstance(args, str) else json.dumps(args)


def _cut(text: str, size: int) -> Iterator[str]:
    return (text[start : start + size] for start in range(0, len(text), size))


def whole(body: Json) -> Reply:
    return Reply([json.dumps(body).encode()])


def streamed(events: Sequence[Json | str], **options: Any) -> Reply:
    return Reply([sse(event) for event in events], "text/event-stream", **options)


def sse(event: Json | str) -> bytes:
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {_text(event)}\n\n".encode()


def chat(*calls: Call, text: str | None = None) -> Json:
    message: Json = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": tool, "arguments": _text(args)}}
            for id, tool, args in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "scripted"}
    return {**head, "choices": [choice], "usage": usage}


def chunk(delta: Json, finish: str | None = None, index: int = 0) -> Json:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return {**head, "choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


def chat_events(*calls: Call, text: str | None = None, size: int = 3) -> list[Json | str]:
    events: list[Json | str] = [chunk({"role": "assistant"})]
    events += [chunk({"content": piece}) for piece in _cut(text or "", size)]
    for index, (id, tool, args) in enumerate(calls):
        parts: list[Json] = [{"id": id, "type": "function", "function": {"name": tool}}]
        parts += [{"function": {"arguments": piece}} for piece in _cut(_text(args), size)]
        events += [chunk({"tool_calls": [{"index": index, **part}]}) for part in parts]
    usage = {**chunk({}), "choices": [], "usage": chat()["usage"]}
    return [*events, chunk({}, "tool_calls" if calls else "stop"), usage, "[DONE]"]


def response(*calls: Call, text: str | None = None, id: str = "resp_1") -> Json:
    output: list[Json] = [
        {"type": "function_call", "id": f"fc_{number}", "call_id": call_id, "name": tool}
        | {"arguments": _text(args), "status": "completed"}
        for number, (call_id, tool, args) in enumerate(calls)
    ]
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
        output.append({**message, "status": "completed"})
    head = {"id": id, "object": "response", "created_at": 1, "model": "m", "status": "completed"}
    offer = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    return {**head, "output": output, **offer}


def response_events(body: Json, size: int = 3) -> list[Json]:
    events: list[Json] = [{"type": "response.created", "response": {**body, "output": []}}]
    for index, item in enumerate(body["output"]):
        where = {"output_index": index, "item_id": item["id"]}
        added = {"type": "response.output_item.added", "output_index": index}
        if item["type"] == "message":
            part, where = item["content"][0], {**where, "content_index": 0}
            events.append({**added, "item": {**item, "content": []}})
            empty = {**part, "text": ""}
            events.append({"type": "response.content_part.added", **where, "part": empty})
            delta = {"type": "response.output_text.delta", **where, "logprobs": []}
            events += [{**delta, "delta": piece} for piece in _cut(part["text"], size)]
        elif item["type"] != "function_call":
            events.append({**added, "item": item})
        else:
            kind, text = "response.function_call_arguments", item["arguments"]
            events.append({**added, "item": {**item, "arguments": ""}})
            events += [{"type": f"{kind}.delta", **where, "delta": p} for p in _cut(text, size)]
            events.append({"type": f"{kind}.done", **where, "arguments": text})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": body})
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def message(*calls: Call | Json, text: str | None = None) -> Json:
    """A reply of Anthropic's API. An object among the calls is a block, taken as it is."""
    content: list[Json] = [{"type": "text", "text": text}] if text else []
    for call in calls:
        if not isinstance(call, dict):
            call = {"type": "tool_use", "id": call[0], "name": call[1], "input": call[2]}
        content.append(call)
    stop = "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn"
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted"}
    usage = {"input_tokens": 3, "output_tokens": 4}
    return {**head, "content": content, "stop_reason": stop, "usage": usage}


def message_events(body: Json, size: int = 3) -> list[Json]:
    start = {**body, "content": [], "stop_reason": None}
    events: list[Json] = [{"type": "message_start", "message": start}]
    for index, block in enumerate(body["content"]):
        deltas: list[Json] = []
        if block["type"] == "text":
            deltas = [{"type": "text_delta", "text": p} for p in _cut(block["text"], size)]
            block = {**block, "text": ""}
        elif "input" in block:
            pieces = _cut(_text(block["input"]), size)
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces]
            block = {**block, "input": {}}
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": body["stop_reason"]}
    ending = {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 4}}
    return [*events, ending, {"type": "message_stop"}]
