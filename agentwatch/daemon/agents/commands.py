"""The daemon's side of the short way of `agentwatch call`. `native/call.c` is the other.

It does what `cli/running/call.py` does, and a test holds the two together.
"""

import contextlib
import os
import select
import socket

from agentwatch.core.client import CallOutcome
from agentwatch.core.errors import AgentwatchError, Blocked
from agentwatch.core.party import Party
from agentwatch.core.tracing.traceparent import VARIABLE
from agentwatch.core.wire import Message
from agentwatch.daemon.agents.orders import LinkRequest, Orders
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.state.live import LiveRun
from agentwatch.shim import environment

REQUESTS = _BEGIN, _END = "agentwatch call", "end of agentwatch call"

_BLOCKED = 126
_UNCONFINED = 1 << 16  # in place of an errno


def serve(calls: Calls, run: LiveRun, pid: int, request: LinkRequest, peer: socket.socket) -> bytes:
    if request.name == _END:
        return _end(calls, run, pid, *request.argv).packed()
    # Each word before `--` is FLAG=VALUE.
    split = request.argv.index("--")
    flags = [word.partition("=")[::2] for word in request.argv[:split]]
    given, command = dict(flags), request.argv[split + 1 :]
    asked = dict(pair.partition("=")[::2] for flag, pair in flags if flag == "--arg")
    message: Message = {"tid": request.tid, "tool": given["tool"], "args": asked}
    message |= {key: given.get(f"--{key}") for key in ("id", "role", "session", "user")}
    message["framework_session"] = Party.of(given.get("--agent-session")).session
    message["traceparent"] = request.env.get(VARIABLE)
    try:
        answer = _begin(calls, run, pid, message, peer)
        args = asked | answer.get("args", {})
        if "--exact" in given and args != asked:
            calls.end(run, pid, {"uid": answer["uid"], "outcome": "blocked"})
            reason = f"{answer['reason']}, and --exact forbids that"
            raise Blocked(reason, given["tool"], answer["id"])
    except Blocked as blocked:
        return Orders().say(str(blocked)).exit(_BLOCKED).packed()
    orders = Orders().in_call(answer["token"], answer["uid"])
    if answer["decision"] == "constrain":
        call = f"call {answer['id']} of {given['tool']}"
        orders.say(f"agentwatch constrained {call}: {answer['reason']}")
    if "trees" in answer:
        orders.confine([*answer["trees"], *answer["extra_trees"]], own=True, lonely=False)
    traced = request.env | {VARIABLE: answer["traceparent"]}
    env = environment.of_command(traced, args, answer["drop_env"], answer["isolate"])
    folders = [""] if "/" in command[0] else env.get("PATH", os.defpath).split(":")
    first, *others = (os.path.join(folder, command[0]) for folder in folders)
    return (
        orders.start(first, command, env).try_each(others, answer["isolate"] == "process").packed()
    )


def _begin(calls: Calls, run: LiveRun, pid: int, message: Message, peer: socket.socket) -> Message:
    try:
        answer = calls.begin(run, pid, message)
        if answer.get("pending"):
            answer = _await_person(calls, run, pid, answer, peer)
    except AgentwatchError as error:
        raise Blocked(str(error), message["tool"], message["id"]) from None
    if answer["blocked"]:
        raise Blocked(answer["reason"], message["tool"], answer["id"])
    return answer


def _await_person(
    calls: Calls, run: LiveRun, pid: int, answer: Message, peer: socket.socket
) -> Message:
    hang_up = select.poll()
    hang_up.register(peer, select.POLLRDHUP)
    with contextlib.suppress(OSError):
        peer.sendall(b"w\0")  # so that it does not ask the next daemon again
    while answer.get("pending"):
        if hang_up.poll(0):
            calls.unheard(run, answer)
        answer = calls.wait(run, pid, answer)
    return answer


def _end(
    calls: Calls, run: LiveRun, pid: int, uid: str, waited: str, why_not: str, program: str
) -> Orders:
    status, error, orders = int(waited), int(why_not), Orders()
    outcome: CallOutcome = "killed" if os.WTERMSIG(status) else "raised" if status else "returned"
    if error == _UNCONFINED:
        outcome = "blocked"
    elif error:
        orders.say(f"agentwatch: cannot run {program}: {os.strerror(error)}")
    ended = calls.end(run, pid, {"uid": uid, "outcome": outcome, "keep": True})
    if ended["message"] and (status or any(b["outcome"] == "killed" for b in ended["breaches"])):
        orders.say(ended["message"])
    return orders
