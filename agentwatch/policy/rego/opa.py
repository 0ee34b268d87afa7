"""Asks an OPA server, by its Data API."""

import json
import queue
import threading
from functools import cache
from typing import Any

import httpx

_API = "/v1/data"
_DOCUMENT = "/agentwatch/decision"
_LONGEST_REPLY = 1 << 20


def evaluate(url: str, call: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Raises ValueError if there is no answer."""
    client, body = _client(), json.dumps({"input": call}, allow_nan=False)
    outcome: queue.SimpleQueue[dict[str, Any] | Exception] = queue.SimpleQueue()

    def ask() -> None:
        try:
            outcome.put(_post(client, _of_decision(url), body, seconds))
        except Exception as error:
            outcome.put(error)

    # On a thread, as httpx bounds each step, and neither their sum nor the look-up of a name.
    threading.Thread(target=ask, daemon=True).start()
    try:
        answer = outcome.get(timeout=seconds)
    except queue.Empty:
        answer = httpx.TimeoutException("")
    if isinstance(answer, httpx.TimeoutException):
        raise ValueError(f"it timed out after {seconds:g} s")
    if isinstance(answer, Exception):
        raise ValueError(str(answer) or type(answer).__name__)
    return answer


@cache
def _client() -> httpx.Client:
    import ssl

    limits = httpx.Limits(max_connections=256)
    return httpx.Client(verify=ssl.create_default_context(), trust_env=False, limits=limits)


def _of_decision(url: str) -> httpx.URL:
    """A URL may name the server, or a document of the user's choice."""
    given = httpx.URL(url)
    path = given.path.rstrip("/").removesuffix(_API + "/agentwatch").removesuffix(_API)
    return given.copy_with(path=path if _API + "/" in path else path + _API + _DOCUMENT)


def _post(client: httpx.Client, url: httpx.URL, body: str, seconds: float) -> dict[str, Any]:
    headers, data = {"Content-Type": "application/json"}, b""
    with client.stream("POST", url, content=body, headers=headers, timeout=seconds) as reply:
        for piece in reply.iter_bytes():
            data += piece
            if len(data) > _LONGEST_REPLY:
                raise ValueError(f"its answer is over {_LONGEST_REPLY >> 20} MiB")
    try:
        answer = json.loads(data)
    except (ValueError, RecursionError):
        answer = None
    if reply.status_code != 200:
        raise ValueError(f"the server answered {reply.status_code}{_complaint(answer)}")
    if not isinstance(answer, dict):
        raise ValueError("the server's answer is no JSON object")
    return {"result": answer["result"]} if "result" in answer else {}


def _complaint(answer: Any) -> str:
    match answer:
        case {"errors": [{"message": str(message)}, *_]} | {"message": str(message)}:
            return f": {message}"
    return ""
