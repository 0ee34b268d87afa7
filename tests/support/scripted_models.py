"""A model that asks for the tool calls of a script, in the three APIs that coding agents speak."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

TASK = "Mend-the-sum"
LAST_WORDS = "All-done-here"
_USAGE = {"input_tokens": 1, "output_tokens": 1}


class Use(NamedTuple):
    id: str
    tool: str
    args: dict | str  # text for a tool that takes no JSON
    namespace: str | None = None


class ScriptedModel:
    """A script is a list of turns, each a `Use` or a list of them. Its name is the prompt."""

    def __init__(self, host):
        self.scripts = {}
        self.results = {}  # what the model read, by the use's id
        self.times = {}  # when it first read that
        self.requests = []
        self.keys = set()  # that requests have carried
        self._server = host.do(ThreadingHTTPServer, ("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def secure(self, context):
        """From now on it speaks TLS, at the URL that this gives."""
        self._server.get_request = lambda: _wrapped(context, *self._server.socket.accept())
        return self.url.replace("http://127.0.0.1", "https://localhost")

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def start(self, script):
        self.scripts[TASK] = script
        for earlier in (self.results, self.times, self.requests, self.keys):
            earlier.clear()

    def turn(self, request, prompts, results):
        """The uses that come next. A request with no tools, as for a title, gets none."""
        self.requests.append(request)
        self.results.update(results)
        for use in results:
            self.times.setdefault(use, time.monotonic())
        named = [name for name in self.scripts if name in json.dumps(prompts)]
        # Codex lists them among the input for newer models.
        if not named or not (request.get("tools") or "additional_tools" in json.dumps(request)):
            return []
        turns = ([turn] if isinstance(turn, Use) else turn for turn in self.scripts[named[0]])
        return next((turn for turn in turns if turn[0].id not in results), [])


def _wrapped(context, link, address):
    return context.wrap_socket(link, server_side=True, do_handshake_on_connect=False), address


def _text(content):
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict):
        return content.get("text") or json.dumps(content, ensure_ascii=False)
    return content or ""


def _messages(model, request):
    blocks = [
        block
        for message in request["messages"]
        if message["role"] == "user"
        for block in (message["content"] if isinstance(message["content"], list) else [message])
    ]
    results = {b["tool_use_id"]: _text(b.get("content")) for b in blocks if "tool_use_id" in b}
    uses = model.turn(request, [b for b in blocks if "tool_use_id" not in b], results)
    message = {"id": f"msg_{time.time_ns()}", "type": "message", "role": "assistant"}
    message |= {"model": request["model"], "content": [], "stop_reason": None, "usage": _USAGE}
    yield {"type": "message_start", "message": message}
    parts = [
        (
            {"type": "tool_use", "id": use.id, "name": use.tool, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(use.args)},
        )
        for use in uses
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS})]
    for index, (block, delta) in enumerate(parts):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if uses else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": _USAGE}
    yield {"type": "message_stop"}


def _responses(model, request):
    items = request["input"]
    results = {item["call_id"]: _text(item["output"]) for item in items if "output" in item}
    uses = model.turn(request, [item for item in items if item.get("role") == "user"], results)
    response = {"id": f"resp_{time.time_ns()}"}
    yield {"type": "response.created", "response": response}
    for use in uses:
        item = {"call_id": use.id, "name": use.tool}
        item |= {"namespace": use.namespace} if use.namespace else {}
        if isinstance(use.args, str):
            item |= {"type": "custom_tool_call", "input": use.args}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(use.args)}
        yield {"type": "response.output_item.done", "item": item}
    if not uses:
        content = [{"type": "output_text", "text": LAST_WORDS}]
        item = {"type": "message", "role": "assistant", "id": "msg_1", "content": content}
        yield {"type": "response.output_item.done", "item": item}
    usage = _USAGE | {"total_tokens": 2}
    yield {"type": "response.completed", "response": response | {"usage": usage}}


def _gemini(model, request):
    parts = [part for each in request["contents"] for part in each["parts"]]
    answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
    results = {re.sub(".*__", "", each["id"]): _text(each["response"]) for each in answers}
    uses = model.turn(request, [part for part in parts if "text" in part], results)
    said = [{"functionCall": {"id": use.id, "name": use.tool, "args": use.args}} for use in uses]
    content = {"role": "model", "parts": said or [{"text": LAST_WORDS}]}
    yield {"candidates": [{"content": content, "finishReason": "STOP", "index": 0}]}


_APIS = {"/messages": _messages, "/responses": _responses, ":streamGenerateContent": _gemini}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        given = map(self.headers.get, ("Authorization", "x-api-key", "x-goog-api-key"))
        self.server.model.keys.update(key.removeprefix("Bearer ") for key in given if key)
        path = self.path.partition("?")[0]
        api = next((api for end, api in _APIS.items() if path.endswith(end)), None)
        if api is None:
            self.send_error(404)
            return
        body = "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in api(self.server.model, request)
        ).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
