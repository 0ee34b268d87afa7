"""Calls that the server answered with `input_required`, until the client sends them again."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import rpc
from agentwatch.bridges.mcp.tool_calls import Opened

MAX_PAUSED = 256
PATIENCE = 3600.0  # seconds; a person may be filling in a form


class Paused(NamedTuple):
    key: str
    call: Opened
    timer: asyncio.TimerHandle


def needs_input(reply: Json | None) -> bool:
    return rpc.inner(reply or {}, "result").get("resultType") == "input_required"


class Retries:
    """A client need never retry, so `abandon` gets the calls that have waited too long."""

    def __init__(self, abandon: Callable[[Opened], object]) -> None:
        self._abandon = abandon
        self._paused: dict[str, Paused] = {}  # by uid, oldest first

    def expect(self, call: Opened, reply: Json) -> None:
        key = _key(call.request["params"], reply["result"].get("requestState"))
        timer = asyncio.get_running_loop().call_later(PATIENCE, self._give_up, call.uid)
        self._paused[call.uid] = Paused(key, call, timer)
        if len(self._paused) > MAX_PAUSED:
            self._give_up(next(iter(self._paused)))

    def take(self, request: Json) -> Opened | None:
        """The call that this request goes on with. It must be the very call that was judged."""
        params = request["params"]
        if params.get("requestState") is None and params.get("inputResponses") is None:
            return None
        key = _key(params, params.get("requestState"))
        uid = next((uid for uid, paused in self._paused.items() if paused.key == key), None)
        if uid is None:
            return None
        call = self._remove(uid)
        call.request = request
        return call

    def give_up_all(self) -> None:
        for uid in list(self._paused):
            self._give_up(uid)

    def _give_up(self, uid: str) -> None:
        self._abandon(self._remove(uid))

    def _remove(self, uid: str) -> Opened:
        paused = self._paused.pop(uid)
        paused.timer.cancel()
        return paused.call


def _key(params: Json, state: Any) -> str:
    """As text, since Python takes 1 and true for equal."""
    return json.dumps([params["name"], params.get("arguments") or {}, state], sort_keys=True)
