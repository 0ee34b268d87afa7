"""Puts a model's tool calls through the gate, and has the daemon record them."""

import asyncio
import contextlib
import hashlib
import os
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agentwatch.analysis.threats.signals import Signals, in_result, shown
from agentwatch.bridges import jsontext
from agentwatch.bridges.gateway import roles
from agentwatch.bridges.gateway.apis.exchange import (
    MAX_CALLS,
    REFUSAL,
    BadReply,
    Prompt,
    Ruling,
    ToolCall,
    ToolResult,
)
from agentwatch.bridges.gateway.apis.responses_history import Withheld, answer, mended
from agentwatch.bridges.gateway.apis.responses_items import stand_in_id
from agentwatch.bridges.gateway.ledger import Ledger
from agentwatch.bridges.gateway.recent import Recent
from agentwatch.bridges.jsontext import Json
from agentwatch.core.client import RESULT_PREFIX
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.party import Party
from agentwatch.core.wire import Message
from agentwatch.daemon.calls.intents import fingerprint
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.judge.admission import Admission, CallRequest, admit
from agentwatch.policy.judge.circumstances import Circumstances, Tally, deed, rows_of, tally_of
from agentwatch.records.call import Signal
from agentwatch.sandbox.agent_view import AgentView

_SCOPE = "gateway"  # to Signals, a crew's whole life is one run
_APPROVAL_POLL = 0.1
_ATTEMPTS = 1000  # at deciding a call, while others of its session come first
_MAX_WITHHELD = 64 << 10  # a larger call is not remembered
_HOSTED = "hosted: the provider ran it before the gateway saw it"
_UNDELIVERED = "its reply never reached the client"


class Issued(NamedTuple):
    """A call that went to the client, and whose result may come back."""

    uid: str
    tool: str
    labels: tuple[str, ...]


class Waiting(NamedTuple):
    """A call whose ruling stands only once a person approves."""

    uid: str
    admission: Admission


@dataclass
class Stored:
    """A reply that the upstream may keep, for the client to fetch again or to continue."""

    role: str | None
    rulings: dict[tuple[str | None, str], Ruling] = field(default_factory=dict)
    owed: dict[str, list[Json]] = field(default_factory=dict)  # answers, by a withheld call's id


@dataclass
class Turn:
    """One request, and what it tells about the calls that its reply may hold."""

    gatekeeper: "Gatekeeper"
    role: str | None
    signals: list[Signal]
    cgroup: int | None
    fresh: bool  # it makes a reply, rather than fetching one made earlier
    previous: Stored | None
    conversation: str | None
    party: Party

    def mended(self, request: Json) -> Json | None:
        """A request of the responses API, with the calls that the client never saw put right."""
        owed = self.previous.owed if self.previous else {}
        return mended(request, owed, self.gatekeeper.withheld.get)

    async def rule(self, reply_id: str | None, calls: list[ToolCall]) -> list[Ruling]:
        return await self.gatekeeper.rule(self, reply_id, calls)


class Gatekeeper:
    """For one crew. Paths in arguments are resolved in `view`."""

    def __init__(self, policy: Compiled, ledger: Ledger, view: AgentView) -> None:
        self._policy = policy
        self._ledger = ledger
        self._view = view
        self._known = {role for tool in policy.bound.tools.values() for role in tool.roles or ()}
        self._signals = Signals()
        # A history needs a session or a run. Clients that have neither share this one.
        self._shared = f"gateway-{os.urandom(4).hex()}" if policy.reads_history else None
        self._issued: Recent[str, Issued] = Recent()
        self._roles: Recent[str, str] = Recent()
        self._labelled: Recent[int, bool] = Recent()
        self._stored: Recent[str, Stored] = Recent()  # also each conversation's last reply
        self.withheld: Recent[str, Withheld] = Recent()  # by the id of the message in its place

    async def turn(
        self,
        prompt: Prompt,
        role: str | None,
        named: Party,
        clients: Party,
        cgroup: int | None,
        fresh: bool,
    ) -> Turn:
        """`named` is from agentwatch's own headers, and `clients` from the API's fields."""
        previous = self._stored.get(prompt.previous or "")
        latest = [result for result in prompt.results if result.latest]
        earlier = previous.role if previous else None
        earlier = earlier or (self._roles.get(latest[0].call_id) if latest else None)
        role, signals = roles.claimed(role and role[: roles.MAX_ROLE], prompt, self._known, earlier)
        run = self._ledger.announced(cgroup) if cgroup else {}
        if run is None:
            run = await asyncio.to_thread(self._ledger.announce, cgroup or 0)
        party = (
            named.over(Party(run.get("session"))).over(clients).over(Party.of(prompt.conversation))
        )
        party = party if run.get("run") else party.over(Party(self._shared))
        if prompt.results:
            signals += await asyncio.to_thread(self._take_results, prompt.results, party.session)
        return Turn(self, role, signals[:8], cgroup, fresh, previous, prompt.conversation, party)

    def _take_results(self, results: list[ToolResult], session: str | None) -> list[Signal]:
        """End the calls that they answer. Returns signals for what the model asks for next."""
        found = []
        for result in results:
            issued = self._issued.pop(result.call_id) if result.latest else None
            tool = issued.tool if issued else result.tool or "?"
            rule = self._policy.bound.tools.get(tool)
            labels = issued.labels if issued else rule.taints if rule else ()
            text = result.text[:RESULT_PREFIX]
            # Older results count too: the conversation may have begun before this gateway did.
            if labels and not self._labelled.get(key := hash((session, labels, text))):
                source = issued.uid if issued else shown(result.call_id)
                self._signals.on_end(_SCOPE, tool, source, labels, text, session)
                self._labelled.put(key, True)
            wording = in_result(result.text) if result.latest else []
            if issued:
                sha256 = hashlib.sha256(result.text.encode("utf-8", "surrogatepass")).hexdigest()
                ended = {"result_sha256": sha256, "signals": wording, "labels": labels}
                ended |= self._policy.stored_result(tool, text)
                self._ledger.ask({"op": "gateway_end", "uid": issued.uid, **ended})
            if wording:
                found += in_result(result.text, f"it follows a result of {shown(tool)} that")
        return found

    async def rule(self, turn: Turn, reply_id: str | None, calls: list[ToolCall]) -> list[Ruling]:
        stored = (None if turn.fresh else self._stored.get(reply_id or "")) or Stored(turn.role)
        if reply_id:
            for name in filter(None, (reply_id, turn.conversation)):
                self._stored.put(name[:256], stored)
        if not calls:
            return []
        calls = list(map(self._named, calls))
        for call in calls:  # the upstream has them now, whether or not the client gets them
            self._owe(stored, call, _refusal(call, _UNDELIVERED))
        if (count := sum(not call.hosted for call in calls)) > MAX_CALLS:
            raise BadReply(f"it has {count} tool calls, and the limit is {MAX_CALLS}")
        turn.role = turn.role or stored.role
        keys = [(call.id, fingerprint({call.tool: [call.args, call.problem]})) for call in calls]
        known = [stored.rulings.get(key) for key in keys]
        # All are put in the queue before any is waited for, so a person sees them together.
        beginning = asyncio.ensure_future(asyncio.to_thread(self._begin_all, turn, calls, known))
        try:
            begun = await asyncio.shield(beginning)
            for key, call, (waiting, ruling) in zip(keys, calls, begun, strict=True):
                refusal = await self._answer(turn, waiting, call) if waiting else None
                stored.rulings[key] = refusal or ruling
        except asyncio.CancelledError:
            await asyncio.to_thread(
                self._withdraw, [each.uid for each, _ in await beginning if each]
            )
            raise
        rulings = [stored.rulings[key] for key in keys]
        for call, ruling in zip(calls, rulings, strict=True):
            self._owe(stored, call, ruling)
            if call.item and ruling.refusal and len(jsontext.dumps(call.item)) <= _MAX_WITHHELD:
                self.withheld.put(stand_in_id(call.item), Withheld(call.item, ruling.refusal))
        return rulings

    def _named(self, call: ToolCall) -> ToolCall:
        """A policy may tell the tools of one MCP server from another's, as `LABEL.NAME`."""
        name = f"{call.server}.{call.tool}"
        listed = call.server and name in self._policy.bound.tools
        return replace(call, tool=name) if listed else call

    def _owe(self, stored: Stored, call: ToolCall, ruling: Ruling) -> None:
        if call.id and call.item and ruling.refusal and not call.hosted:
            stored.owed[call.id] = answer(call.item, ruling.refusal)
        else:
            stored.owed.pop(call.id or "", None)

    def _begin_all(
        self, turn: Turn, calls: list[ToolCall], known: list[Ruling | None]
    ) -> list[tuple[Waiting | None, Ruling]]:
        # Hosted calls come first: the model had read their results when it asked for the others.
        for call, ruling in zip(calls, known, strict=True):
            if call.hosted and not ruling:
                self._record_hosted(turn, call)
        return [
            (None, ruling or Ruling()) if ruling or call.hosted else self._begin(turn, call)
            for call, ruling in zip(calls, known, strict=True)
        ]

    def _record_hosted(self, turn: Turn, call: ToolCall) -> None:
        policy = self._policy
        rule = policy.bound.tools.get(call.tool)
        labels = tuple(rule.taints) if rule else ()
        record = {
            "id": call.id,
            "tool": call.tool,
            "role": policy.redact(turn.role),
            **self._recorded(turn.party),
            "args": policy.redact(call.args),
            "decision": "log",
            "reason": _HOSTED,
            "hosted": True,
            "policy_sha256": policy.sha256,
            "taints": labels,
            "signals": policy.redact(turn.signals),
        }
        terms = {"fingerprint": "", "cgroup": turn.cgroup, "blocked": False, "approval": None}
        uid = self._ledger.ask({"op": "gateway_begin", "call": record, **terms})["uid"]
        self._issued.put(uid, Issued(uid, call.tool, labels))
        found = self._take_results(
            [ToolResult(uid, call.tool, call.result, latest=True)], turn.party.session
        )
        turn.signals = (turn.signals + found)[:8]

    def _begin(self, turn: Turn, call: ToolCall) -> tuple[Waiting | None, Ruling]:
        for _ in range(_ATTEMPTS):
            admission, reply = self._decide(turn, call)
            if not reply.get("stale"):
                break
        else:
            raise AgentwatchError("the session's history keeps changing")
        if reply["blocked"]:
            return None, _refusal(call, reply["reason"])
        if call.id:
            self._issued.put(call.id, Issued(reply["uid"], call.tool, tuple(admission.labels)))
            self._roles.put(call.id, turn.role or "")
        waiting = Waiting(reply["uid"], admission) if reply["pending"] else None
        return waiting, Ruling(args=admission.clamped)

    def _decide(self, turn: Turn, call: ToolCall) -> tuple[Admission, Message]:
        """The daemon records it only if the history by which it was decided still stands."""
        policy, tool, role, args = self._policy, call.tool, turn.role, call.args
        seen: list[Tally] = []

        def tally() -> Tally:
            seen.append(self._history(turn))
            return seen[-1]

        admission = admit(
            policy,
            CallRequest(tool, role, args, from_model=True, flaw=call.problem),
            resolve=self._resolve,
            screen=lambda refuses: self._signals.on_begin(
                _SCOPE, tool, None, role, args, refuses, turn.party.session
            ),
            audit=policy.mode == "audit",
            circumstances=Circumstances(turn.party, tally),
        )
        clamped = admission.clamped
        return admission, self._ledger.ask(
            {
                "op": "gateway_begin",
                "call": {
                    **admission.fields(),
                    **self._recorded(turn.party),
                    "id": call.id,
                    "role": policy.redact(role),
                    "signals": policy.redact([*turn.signals, *admission.screening.signals]),
                },
                "fingerprint": fingerprint(args if clamped is None else clamped),
                "cgroup": turn.cgroup,
                "blocked": admission.blocked,
                "approval": admission.wait,
                "reads_history": policy.reads_history,
                "history": rows_of(seen[-1]) if seen else None,
            }
        )

    def _recorded(self, party: Party) -> Message:
        """The daemon masks by a run's policy, and a client may be in no run."""
        return {**party._asdict(), "masked_party": [self._policy.redact(name) for name in party]}

    def _history(self, turn: Turn) -> Tally:
        question = {"op": "gateway_history", "cgroup": turn.cgroup, "session": turn.party.session}
        reply = self._ledger.ask(question)
        if "unknown" in reply:
            raise ValueError(reply["unknown"])
        return tally_of(reply["history"])

    async def _answer(self, turn: Turn, waiting: Waiting, call: ToolCall) -> Ruling | None:
        """None if the call may go to the client."""
        question = {"op": "gateway_approval", "uid": waiting.uid}
        while (reply := await asyncio.to_thread(self._ledger.ask, question))["pending"]:
            await asyncio.sleep(_APPROVAL_POLL)
        if reply["blocked"]:
            return _refusal(call, reply["reason"])
        if self._policy.reads_history:
            return await asyncio.to_thread(self._review, turn, waiting, call)
        return None

    def _review(self, turn: Turn, waiting: Waiting, call: ToolCall) -> Ruling | None:
        """The session may have gone on while the call waited."""
        itself = Tally([deed(call.tool, turn.role, waiting.admission.decision)])
        others = Circumstances(turn.party, lambda: self._history(turn) - itself)
        if not (objection := waiting.admission.objection_now(others)):
            return None
        self._ledger.ask({"op": "gateway_end", "uid": waiting.uid, "blocked": True})
        return _refusal(call, objection)

    def _withdraw(self, uids: list[str]) -> None:
        with contextlib.suppress(AgentwatchError):
            for uid in uids:
                self._ledger.ask({"op": "gateway_end", "uid": uid})

    def _resolve(self, path: str) -> str:
        return self._view.resolve(os.path.join(self._policy.bound.cwd, path))


def _refusal(call: ToolCall, reason: str | None) -> Ruling:
    return Ruling(refusal=f"{REFUSAL}{shown(call.tool)}: {reason}")
