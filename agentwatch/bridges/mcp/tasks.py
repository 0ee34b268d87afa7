"""A call that the server has turned into a task. The relay follows it to its end.

There are two designs. In the tasks extension of protocol 2026-07-28 the server chooses, and
`tasks/get` has the result. In 2025-11-25 the client asks for a task, and `tasks/result` has it.
"""

import asyncio
from typing import Any

from agentwatch.bridges import jsontext
from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import rpc
from agentwatch.bridges.mcp.links.link import ServerLink
from agentwatch.bridges.mcp.waiting import GRACE, unless, within

MAX_KEPT = 1024  # ended tasks, whose results the client may fetch again
MAX_KEPT_BYTES = 64 << 20

_ENDED = ("completed", "failed", "cancelled")
_PAYLOAD = ("result", "error", "inputRequests", "resultType", "_meta")
_MAX_FAILED_POLLS = 5
_POLL_MS, _FASTEST_POLL_MS, _SLOWEST_POLL_MS = 1000, 50, 60_000


class FollowedTask:
    def __init__(self, request: Json, state: Json, is_extension: bool) -> None:
        self.id: str = state["taskId"]
        self.size = 0
        self.settled = asyncio.Event()  # its call has ended, so its result may be given out
        self._params = {**rpc.envelope(request), "taskId": self.id}
        self._state = {key: value for key, value in state.items() if key not in _PAYLOAD}
        self._is_extension = is_extension
        self._news = asyncio.Event()
        self._cancelled = asyncio.Event()
        self._ending: asyncio.Future[Json | None] = asyncio.get_running_loop().create_future()
        self._final: Json | None = None

    @classmethod
    def of(cls, request: Json, reply: Json | None) -> "FollowedTask | None":
        result = rpc.inner(reply or {}, "result")
        is_extension = result.get("resultType") == "task"
        if not is_extension and request["params"].get("task") is None:
            return None
        state = result if is_extension else rpc.inner(result, "task")
        return cls(request, state, is_extension) if isinstance(state.get("taskId"), str) else None

    def handle(self, reply: Json) -> Json:
        """The server's first reply, without anything that is yet to be screened."""
        kept = {key: reply["result"][key] for key in ("_meta",) if key in reply["result"]}
        own = {"resultType": "task", **self._state} if self._is_extension else {"task": self._state}
        return rpc.result(reply["id"], {**kept, **own})

    async def follow(self, server: ServerLink) -> Json | None:
        """What the server would have replied to the call itself. None if there is no such reply."""
        polling = asyncio.ensure_future(self._poll(server))
        try:
            ending = unless(self._cancelled, asyncio.shield(self._ending), GRACE)
            return await unless(server.gone, ending)
        finally:
            polling.cancel()

    def cancel(self, server: ServerLink) -> None:
        """For a client that gave up before it learned of the task."""
        server.ask("tasks/cancel", self._params)
        self._cancelled.set()

    def settle(self, reply: Json | None) -> None:
        """`reply` is what the client is to get."""
        if reply is None and not self._cancelled.is_set():
            reply = rpc.no_reply(None)
        self._final, self.size = reply, len(jsontext.dumps(reply))
        self.settled.set()

    async def screened(self, request: Json, reply: Json | None) -> Json | None:
        """What the client gets for the server's reply about this task."""
        method, result = request["method"], rpc.inner(reply or {}, "result")
        if method == "tasks/cancel" and reply and "error" not in reply:
            self._cancelled.set()
            self._news.set()
        if method not in ("tasks/get", "tasks/result"):
            return reply
        if method == "tasks/get" and reply:
            self._see(result)
            if not self._is_extension or result.get("status") not in _ENDED:
                return reply
        elif result:
            self._end(reply)
        self._news.set()
        await self.settled.wait()
        return self.stored(request)

    def holds_back(self, notification: Json) -> bool:
        """Whether a notification about this task tells its result, and so has to wait."""
        state = notification["params"]
        self._see(state)
        return self._is_extension and state.get("status") in _ENDED

    async def released(self, notification: Json) -> Json:
        await self.settled.wait()
        meta = {key: value for key, value in notification["params"].items() if key == "_meta"}
        return {**notification, "params": {**meta, **self._last_state()}}

    def stored(self, request: Json) -> Json | None:
        """Once the call has ended the relay answers, so that the result is the one on record."""
        if not self.settled.is_set():
            return None
        if request["method"] == "tasks/get":
            kind = {"resultType": "complete"} if self._is_extension else {}
            return rpc.result(request["id"], {**kind, **self._last_state()})
        if request["method"] != "tasks/result":
            return None
        if self._final is None:
            return rpc.error(request["id"], rpc.INVALID_PARAMS, "the task was cancelled")
        if not (result := rpc.inner(self._final, "result")):
            return {**self._final, "id": request["id"]}
        related = {"io.modelcontextprotocol/related-task": {"taskId": self.id}}
        return rpc.result(request["id"], {**result, "_meta": rpc.inner(result, "_meta") | related})

    def _last_state(self) -> Json:
        if self._final is None:
            return {**self._state, "status": "cancelled"}
        key = "result" if "result" in self._final else "error"
        if self._is_extension:
            status = "completed" if key == "result" else "failed"
            return {**self._state, "status": status, key: self._final[key]}
        failed = key == "error" or rpc.inner(self._final, "result").get("isError")
        return {**self._state, "status": "failed" if failed else "completed"}

    async def _poll(self, server: ServerLink) -> None:
        """The client may never ask, and the server's other calls wait for this one."""
        failures = 0
        while not self._ending.done():
            if self._state.get("status") not in _ENDED or failures:
                await within(self._interval(), self._news)
            self._news.clear()
            reply = await server.ask("tasks/get", self._params)
            if reply and "error" in reply:
                failures += 1
                is_unknown = rpc.inner(reply, "error").get("code") == rpc.INVALID_PARAMS
                if is_unknown or failures == _MAX_FAILED_POLLS:
                    self._end(None if self._cancelled.is_set() else reply)
            elif reply and isinstance(rpc.inner(reply, "result").get("status"), str):
                failures = 0
                self._see(reply["result"])
                if not self._ending.done() and self._state["status"] in _ENDED:
                    self._end(await server.ask("tasks/result", self._params))
            else:
                flaw = "the reply to tasks/get has no status"
                self._end(reply and rpc.error(None, rpc.INTERNAL_ERROR, flaw))

    def _see(self, state: Json) -> None:
        if "status" not in state or self._ending.done() or self.settled.is_set():
            return
        self._state = {key: value for key, value in state.items() if key not in _PAYLOAD}
        status = state["status"]
        if status == "cancelled":
            self._cancelled.set()
            self._end(None)
        elif status in _ENDED and self._is_extension:
            key = "result" if status == "completed" else "error"
            lacking = rpc.error(None, rpc.INTERNAL_ERROR, f"the task {status} with no `{key}`")
            self._end({"jsonrpc": "2.0", key: state[key]} if key in state else lacking)
        elif status in _ENDED:
            self._news.set()

    def _end(self, reply: Json | None) -> None:
        if not self._ending.done():
            self._ending.set_result(reply)

    def _interval(self) -> float:
        given: Any = self._state.get("pollIntervalMs", self._state.get("pollInterval"))
        wanted = given if type(given) in (int, float) else _POLL_MS
        return float(min(max(wanted, _FASTEST_POLL_MS), _SLOWEST_POLL_MS)) / 1000


class KnownTasks:
    def __init__(self) -> None:
        self._tasks: dict[str, FollowedTask] = {}  # oldest first

    def add(self, task: FollowedTask) -> None:
        self._tasks.pop(task.id, None)
        ended = [each for each in self._tasks.values() if each.settled.is_set()]
        size = sum(each.size for each in ended)
        while len(ended) >= MAX_KEPT or size > MAX_KEPT_BYTES:
            size -= self._tasks.pop(ended.pop(0).id).size
        self._tasks[task.id] = task

    def about(self, message: Json) -> FollowedTask | None:
        if not message.get("method", "").startswith(("tasks/", "notifications/tasks")):
            return None
        task_id = rpc.inner(message, "params").get("taskId")
        return self._tasks.get(task_id) if isinstance(task_id, str) else None
