"""Begin and end calls with the daemon. Whatever goes wrong on the way in blocks the call."""

import atexit
import contextlib
import functools
import os
import weakref
from typing import Any, cast

from agentwatch.core import landlock
from agentwatch.core.client import Answer, CallOutcome, Client, in_run, of_parties
from agentwatch.core.errors import AgentwatchError, Blocked
from agentwatch.core.party import NOBODY, Party
from agentwatch.core.tag import from_token
from agentwatch.core.tracing import current_span, traceparent
from agentwatch.shim import confine
from agentwatch.shim.context import OpenCall, active, named_party, tag, this_thread
from agentwatch.shim.patches import installer, loops
from agentwatch.shim.plain_json import plain, result_bytes
from agentwatch.shim.rulesets import CallRulesets, ProfileRuleset

NO_RESULT = object()


_client = Client()
_profiles: dict[tuple[str, str | None], ProfileRuleset] = {}


def _forget_parent() -> None:
    _client.forget()
    for profile in _profiles.values():  # a child may close descriptors that it does not know
        profile.release()


class Request:
    """A call that has yet to pass the gate. `code` is the tool's own function, if it has one.

    `framework` has the framework's own session and user, over which a `session` block wins.
    """

    __slots__ = ("_call", "_code", "_framework", "_known", "_role", "_sent", "_unnamed")

    def __init__(
        self,
        tool: str,
        args: dict[str, Any],
        role: str | None = None,
        call_id: str | None = None,
        code: object = None,
        *,
        unnamed: bool = False,
        framework: Party = NOBODY,
    ) -> None:
        self._call = OpenCall(tool, args, call_id)
        self._role = role
        self._code = code
        self._unnamed = unnamed
        self._framework = framework

    def begin(self) -> OpenCall:
        if not _is_ready():
            return self._outside_a_run()
        try:
            reply = self._ask()
            while reply.get("pending"):
                reply = confine.wait_aside(self._poll)
            return self._admit(reply)
        except BaseException as error:
            return self._unless_detached(error)

    async def begin_async(self) -> OpenCall:
        if not _is_ready():
            return self._outside_a_run()
        try:
            if not loops.is_followed():
                raise AgentwatchError(
                    "agentwatch cannot follow the tasks of this event loop; use asyncio, trio, or "
                    "uvloop with `from agentwatch import tool` done before the loop starts"
                )
            reply = self._ask()
            while reply.get("pending"):
                reply = await loops.in_thread(self._poll)
            return self._admit(reply)
        except BaseException as error:
            return self._unless_detached(error)

    def _unless_detached(self, error: BaseException) -> OpenCall:
        if isinstance(error, Blocked) and self._call.uid is None and not in_run():
            return self._outside_a_run()
        raise self._abandon(error)

    def _outside_a_run(self) -> OpenCall:
        if os.environ.get("AGENTWATCH_OPTIONAL") == "1":
            return self._call
        raise self._blocked(
            "this process is in no run; start it with `agentwatch run -- COMMAND`, "
            "or set AGENTWATCH_OPTIONAL=1 to run tools unwatched"
        )

    def _ask(self) -> Answer:
        call, source = self._call, None
        if self._code is not None:
            from agentwatch.shim.source import describe

            source = describe(self._code)
        try:
            self._sent = plain(call.args)
        except (ValueError, RecursionError) as error:
            reason = f"it could not be checked: {error}"
            parties = of_parties(named_party.get(), self._framework)
            _client.refused(call.tool, call.id, self._role, reason, parties)
            raise
        self._known = _profiles.get((call.tool, self._role))
        cached = [self._known.key] if self._known else []
        before = this_thread.tagged
        tag(active())  # the daemon takes the parent from the kernel
        try:
            reply = _client.begin(
                call.tool,
                call.id,
                self._role,
                self._sent,
                source=source,
                cached=cached,
                unnamed=self._unnamed,
                party=named_party.get(),
                framework=self._framework,
                traceparent=_parent_span(call),
            )
        finally:
            tag(before)
        call.uid = reply["uid"]
        return reply

    def _poll(self) -> Answer:
        return _client.wait(str(self._call.uid), self._call.tool, self._call.id)

    def _admit(self, reply: Answer) -> OpenCall:
        call = self._call
        call.id = reply["id"]
        call.decision, call.reason = reply["decision"], reply["reason"]
        call.tag = from_token(*reply["token"])
        call.isolate, call.drop_env = reply["isolate"], reply["drop_env"]
        call.traceparent = reply.get("traceparent")
        call.labelling = reply.get("labelling", False)
        call.stores_result = reply.get("stores_result", False)
        if reply.get("background"):
            # Each thread, task and pool item that works for the call holds on to this object.
            call.background = True
            weakref.finalize(call, _client.note_finished, reply["token"]).atexit = False
        if "args" in reply:  # what was not clamped keeps its Python type
            clamped = {k: v for k, v in reply["args"].items() if v != self._sent.get(k)}
            call.args = {**call.args, **clamped}
        if reply["trees_key"] is not None and landlock.abi():
            call.grant = CallRulesets(self._profile(reply), reply.get("extra_trees") or ())
        return call

    def _profile(self, reply: Answer) -> ProfileRuleset:
        name = (self._call.tool, self._role)
        for profile in (self._known, _profiles.get(name)):  # a parallel call may have been first
            if profile is not None and profile.key == reply["trees_key"]:
                return profile
        profile = _profiles[name] = ProfileRuleset(str(reply["trees_key"]), reply["trees"])
        return profile

    def _abandon(self, error: BaseException) -> BaseException:
        end(self._call, "blocked")
        if isinstance(error, Blocked) or not isinstance(error, Exception):
            return error
        if isinstance(error, AgentwatchError):
            blocked = self._blocked(str(error))
            blocked.__suppress_context__ = True
            return blocked
        return self._blocked(f"it could not be checked: {type(error).__name__}: {error}")

    def _blocked(self, reason: str) -> Blocked:
        return Blocked(reason, self._call.tool, self._call.id)


def _parent_span(call: OpenCall) -> str | None:
    """None where the call around this one is nearer than any span of the program's."""
    call.agent_span = span = current_span.traceparent()
    if (outer := active()) is None:
        return span or os.environ.get(traceparent.VARIABLE)
    return None if span == outer.agent_span else span


def end(
    call: OpenCall,
    outcome: CallOutcome,
    result: object = NO_RESULT,
    error: BaseException | None = None,
) -> None:
    """End the call's grant, and learn of its breaches."""
    if not _is_ours(call):
        return
    call.close()
    data = said = None
    if error is not None and call.stores_result:
        with contextlib.suppress(Exception):
            said = f"{type(error).__name__}: {error}"
    if result is not NO_RESULT:
        with contextlib.suppress(Exception):  # then it has no hash, but the call must still end
            data = result_bytes(result)
    call.outcome = call.outcome or outcome
    call.breaches, call.message = _client.end(
        str(call.uid), call.outcome, data, keep=call.background, error=said
    )


def yielded(call: OpenCall, piece: bytes) -> None:
    """A piece of a result can reach another tool before its call ends, so it is labelled now."""
    if call.labelling and _is_ours(call):
        _client.piece(str(call.uid), piece.decode("utf-8", "replace"))


def end_in_pieces(call: OpenCall, start: bytes, sha256: str | None) -> None:
    if _is_ours(call):
        call.close()
        text = start.decode("utf-8", "replace")
        _client.end(str(call.uid), "returned", text=text, sha256=sha256, keep=call.background)


def why_not_unwatched(problem: str) -> str | None:
    """None if the policy lets a framework's tools run without calls."""
    try:
        reply = _client.request({"op": "unwatched", "problem": problem})
    except (AgentwatchError, OSError) as error:
        reply = {"error": str(error)}
    if "obstacle" in reply:
        return cast(str | None, reply["obstacle"])
    return f"Whether the policy has rules for tools is not known: {reply.get('error')}"


def _is_ours(call: OpenCall) -> bool:
    """Whether it is open, and was begun by this process and not by one that forked it."""
    return not call.ended and call.uid is not None and call.pid == os.getpid()


def _is_ready() -> bool:
    """Whether this process is in a run, which may have been attached since the last call."""
    if not in_run():
        return False
    _set_up()
    return True


@functools.cache
def _set_up() -> None:
    installer.install()
    os.register_at_fork(after_in_child=_forget_parent)
    atexit.register(_client.close_idle)  # or the program's warnings would tell of our sockets


_is_ready()
