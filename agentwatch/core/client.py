"""The agent's end of the run socket: opens and closes calls, for the shim and the MCP relay."""

import _socket
import collections
import contextlib
import functools
import hashlib
import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, cast

from agentwatch.core import durations, wire
from agentwatch.core.errors import AgentwatchError, Blocked, DaemonDown, DaemonStuck
from agentwatch.core.layout import RUN_SOCKET, SOCKETS_BY_CGROUP, socket_of_cgroup
from agentwatch.core.party import NOBODY, Party
from agentwatch.core.paths import ancestors
from agentwatch.core.waiting import WaitingTogether
from agentwatch.core.wire import Message

RESULT_PREFIX = 64 << 10  # how much of a result is screened for signals and labels
PARTY_KEYS = ("session", "user", "framework_session", "framework_user")
_DAEMON_WAIT = 5.0
_SILENCE = 6.0  # seconds, after which the daemon is asked whether it lives; a poll takes five
_PING_WAIT = 10.0
_REPLY_TIMEOUT = 60
_NAME_SHOWN = 1024
_IDLE_CONNECTIONS = 8
_OWN_POLLS = 32  # calls that wait on a connection of their own
_POLL = 5.0

_Result = TypeVar("_Result")

CallOutcome = Literal["returned", "raised", "killed", "blocked"]


_socket_path: str | None = None


def in_run() -> bool:
    """Asks the mount namespace, as a parent may have stripped the environment.

    Only a yes is remembered, as a run may be attached to this process later.
    """
    return bool(_socket_path or _find_socket())


def _find_socket() -> str | None:
    global _socket_path
    places = [RUN_SOCKET]
    if not os.path.isdir(os.path.dirname(RUN_SOCKET)) and os.path.isdir(SOCKETS_BY_CGROUP):
        with contextlib.suppress(OSError), open("/proc/self/cgroup", "rb") as table:
            names = [os.fsdecode(line[3:-1]) for line in table if line.startswith(b"0::/")]
            places = [socket_of_cgroup(each) for n in names for each in (n, *ancestors(n))]
    _socket_path = next((each for each in places if os.path.isdir(os.path.dirname(each))), None)
    return _socket_path


class Answer(TypedDict, total=False):
    """The daemon's answer on a call that is not blocked. While `pending`, it has only the `uid`."""

    uid: str
    pending: bool
    id: str
    decision: str
    reason: str | None
    token: tuple[int, int]  # the slot and secret that tag a thread
    args: dict[str, Any]  # only if they were clamped
    isolate: str  # `auto` is the caller's thread, unless another call's ruleset binds that
    background: bool
    labelling: bool  # whether its result may get a label
    stores_result: bool
    drop_env: list[str]
    traceparent: str  # of its own span, for its processes
    trees_key: str | None  # names the profile's Landlock trees; None if nothing is to be confined
    trees: list[tuple[str, int]]  # left out if the asker has them cached
    extra_trees: list[tuple[str, int]]  # from the arguments


class Breach(TypedDict):
    op: str
    target: str
    rule: str | None
    outcome: str


class Ending(NamedTuple):
    breaches: list[Breach]
    message: str | None  # for the model


class Client:
    """Safe to share between threads: each request has a connection to itself."""

    def __init__(self, path: str | None = None) -> None:
        self._given_path = path
        self._idle: list[wire.Inbox] = []
        self._undelivered: collections.deque[Message] = collections.deque()
        self._finished: collections.deque[object] = collections.deque()
        self._start_waiting_afresh()

    @property
    def _path(self) -> str:
        return self._given_path or _socket_path or _find_socket() or RUN_SOCKET

    def begin(
        self,
        tool: str,
        call_id: str | None,
        role: str | None,
        args: object,
        *,
        source: object = None,
        signals: Sequence[object] = (),
        cached: Sequence[str] = (),
        server: int = 0,
        unnamed: bool = False,
        party: Party = NOBODY,
        framework: Party = NOBODY,
        traceparent: str | None = None,
    ) -> Answer:
        """Opens a call for this thread, or for the MCP server with that pid. Raises Blocked.

        `party` is whom the program has named, and `framework` whom its framework has.
        """
        message = {
            "op": "begin",
            "tid": threading.get_native_id(),
            "tool": tool,
            "id": call_id,
            "role": role,
            "args": args,
            "source": source,
            "signals": signals,
            "cached": cached,
            "server": server,
        }
        if unnamed:  # some values could not be matched with their parameters
            message["unnamed"] = True
        if party is not NOBODY or framework is not NOBODY:
            message |= of_parties(party, framework)
        if traceparent:
            message["traceparent"] = traceparent[:_NAME_SHOWN]
        if self._finished:
            message["finished"] = finished = []
            with contextlib.suppress(IndexError):
                while True:
                    finished.append(self._finished.popleft())
        return self._ask(message, tool, call_id)

    def refused(
        self,
        tool: object,
        call_id: object,
        role: object,
        reason: str,
        parties: Message | None = None,
    ) -> None:
        """Puts a call on record that could not even be sent."""
        names = {"tool": tool, "id": call_id, "role": role, "reason": reason, **(parties or {})}
        told = {key: text[:_NAME_SHOWN] for key, text in names.items() if isinstance(text, str)}
        self.deliver({"op": "refused", "tid": threading.get_native_id(), **told})

    def note_finished(self, token: object) -> None:
        """A call that was ended with `keep` has no work left. Safe within a finalizer."""
        self._finished.append(token)

    def wait(self, uid: str, tool: str, call_id: str | None) -> Answer:
        """Waits some seconds for a person to answer a pending call. Raises Blocked."""
        if not self._polls.acquire(blocking=False):
            try:
                if not self._together.wait(uid, _POLL):
                    return {"pending": True, "uid": uid}
            except (AgentwatchError, OSError) as error:
                raise Blocked(str(error), tool, call_id) from None
            with self._answers:
                return self._ask({"op": "wait", "uid": uid}, tool, call_id)
        try:
            return self._ask({"op": "wait", "uid": uid}, tool, call_id)
        finally:
            self._polls.release()

    def _settled(self, uids: list[str]) -> list[str]:
        """The first release's daemon cannot tell, so there each call asks for itself."""
        return list(self.request({"op": "settled", "uids": uids}).get("uids", uids))

    def _start_waiting_afresh(self) -> None:
        self._polls = threading.Semaphore(_OWN_POLLS)
        self._answers = threading.Semaphore(_OWN_POLLS)
        self._together = WaitingTogether(self._settled)

    def piece(self, uid: str, text: str) -> None:
        """Part of the result of a call that is still open."""
        self.deliver({"op": "piece", "uid": uid, "result": text})

    def end(
        self,
        uid: str,
        outcome: CallOutcome,
        result: bytes | None = None,
        text: str | None = None,
        *,
        sha256: str | None = None,
        keep: bool = False,
        error: str | None = None,
    ) -> Ending:
        """`result` is hashed. `text` is what the model will read, if that is not the result.

        A result that is not kept whole is given as `text` and `sha256`.
        With `keep` a background call keeps its grant, until `note_finished` or this process's exit.
        """
        message: Message = {"op": "end", "uid": uid, "outcome": outcome}
        if keep:
            message["keep"] = True
        if error is not None:
            message["error"] = error[:RESULT_PREFIX]
        if result is not None:
            sha256 = hashlib.sha256(result).hexdigest()
        if sha256 is not None:
            message["result_sha256"] = sha256
        if text is not None:
            message["result"] = text[:RESULT_PREFIX]
        elif result is not None:
            message["result"] = result[:RESULT_PREFIX].decode("utf-8", "replace")
        reply = self.deliver(message)
        return Ending(reply.get("breaches", []), reply.get("message"))

    def _ask(self, message: Message, tool: str, call_id: str | None) -> Answer:
        try:
            reply = self.request(message)
        except wire.TooLarge as error:
            reason = (
                f"with its arguments it takes {error.size} bytes, and the limit is {error.limit}"
            )
            parties = {key: message.get(key) for key in PARTY_KEYS}
            self.refused(tool, call_id, message.get("role"), reason, parties)
            raise Blocked(reason, tool, call_id) from None
        except (AgentwatchError, OSError) as error:
            raise Blocked(str(error), tool, call_id) from None
        if "error" in reply or reply.get("blocked"):
            raise Blocked(reply.get("error") or reply["reason"], tool, reply.get("id", call_id))
        return cast(Answer, reply)

    def request(self, message: Message) -> Message:
        """The daemon's reply. Waits a while for a daemon that is down, then raises DaemonDown."""
        deadline = None
        while True:
            try:
                if self._undelivered:
                    self._catch_up()
                return self._exchange(message)
            except TimeoutError:
                raise DaemonDown("timed out: the agentwatch daemon is stopped or stuck") from None
            except (ConnectionError, DaemonDown):
                self.close_idle()
                if not self._given_path and _socket_path and not _find_socket():
                    raise DaemonDown("this process's run has been detached") from None
                if deadline is None:  # perhaps only the connection was stale
                    deadline = time.monotonic() + _daemon_wait()
                elif time.monotonic() < deadline:
                    time.sleep(0.05)
                else:
                    raise DaemonDown(
                        "the agentwatch daemon is down; start it with `agentwatch daemon`"
                    ) from None

    def deliver(self, message: Message) -> Message:
        """Like `request`, for a message that may be repeated and must not be lost.

        With no daemon it is kept, to be sent ahead of the next request, and the reply is empty.
        """
        for _attempt in range(2):
            try:
                return self._exchange(message)
            except (TimeoutError, DaemonStuck):
                break
            except (OSError, AgentwatchError):
                self.close_idle()
        self._undelivered.append(message)
        return {}

    def forget(self) -> None:
        """After a fork: the connections and the queue are the parent's."""
        self.close_idle()
        self._undelivered.clear()
        self._finished.clear()
        self._start_waiting_afresh()

    def _catch_up(self) -> None:
        while True:
            try:
                message = self._undelivered.popleft()
            except IndexError:
                return
            try:
                self._exchange(message)
            except BaseException:
                self._undelivered.appendleft(message)
                raise

    def _exchange(self, message: Message) -> Message:
        try:
            inbox = self._idle.pop()
        except IndexError:
            # Not what a program has put in `socket.socket`: a mock, a proxy's, or gevent's, which
            # would let another greenlet change this thread's tag while the daemon reads it.
            inbox = wire.Inbox(wire.connect(self._path, _socket.socket))
            # Python then waits in poll. A thread that waits in recv is woken twice: also when
            # the peer takes the request.
            inbox.sock.settimeout(_SILENCE)
        try:
            frame = wire.framed(message, wire.MAX_MESSAGE)
            with contextlib.suppress(BrokenPipeError):  # the daemon may have said why it hung up
                self._send(inbox.sock, frame)
            self._patiently(inbox.sock, inbox.await_data)
            reply = inbox.receive()
        except BaseException:
            inbox.sock.close()
            raise
        if len(self._idle) < _IDLE_CONNECTIONS and "error" not in reply:
            self._idle.append(inbox)
        else:
            inbox.sock.close()
        return reply

    def _send(self, sock: socket.socket, frame: bytes) -> None:
        left = memoryview(frame)
        while left:
            send = functools.partial(sock.send, left, socket.MSG_NOSIGNAL)
            left = left[self._patiently(sock, send) :]

    def _patiently(self, sock: socket.socket, step: Callable[[], _Result]) -> _Result:
        """Waits for as long as the daemon shows signs of life."""
        silences = 0
        while True:
            try:
                return step()
            except TimeoutError:
                silences += 1
                wait = max(_PING_WAIT, _daemon_wait())
                is_late = silences * _SILENCE >= max(_REPLY_TIMEOUT, wait)
                if is_late or not wire.is_answering(self._path, sock, wait):
                    raise

    def close_idle(self) -> None:
        while True:
            try:
                self._idle.pop().sock.close()
            except IndexError:
                return


def of_parties(named: Party, framework: Party) -> Message:
    """As a message has them."""
    return {key: name for key, name in zip(PARTY_KEYS, named + framework, strict=True) if name}


def _daemon_wait() -> float:
    text = os.environ.get("AGENTWATCH_DAEMON_WAIT")
    try:
        return durations.seconds(text, bare=True) if text else _DAEMON_WAIT
    except ValueError:
        raise AgentwatchError(
            f"the daemon is down, and AGENTWATCH_DAEMON_WAIT={text!r} is not a duration, such as 5s"
        ) from None
