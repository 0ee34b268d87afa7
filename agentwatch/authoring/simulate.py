"""What would have been different in a recorded run under another policy."""

from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.authoring.history import History, Record, op_of
from agentwatch.authoring.replay import Replay
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.judge.gate import Decision


class Difference(NamedTuple):
    """A call or an event that changes, or that is a block or a breach either way."""

    call: Record | None
    event: Record | None
    was: str
    now: str  # for a call also `wait`: it needs an approval that nobody was asked for
    rule: str | None
    reason: str

    @property
    def is_stopped(self) -> bool:
        return self.now in ("block", "breach")


def outcomes(history: History, compiled: Compiled) -> Iterator[Difference]:
    """Calls first. What a blocked call did is left out, as it would not have happened."""
    replay = Replay(history, compiled)
    absent: set[str] = set()
    for uid, call in history.calls.items():
        if call["parent"] in absent:
            absent.add(uid)
            continue
        now, reason = _decision(call, replay.decisions[uid])
        if now == "block":
            absent.add(uid)
        if now == "block" or now != call["decision"]:
            yield Difference(call, None, call["decision"], now, None, reason)
    for event, breach, verdict, _ in replay.judgements():
        if (breach or event["verdict"] == "breach") and event["call_uid"] not in absent:
            how = "forbidden by" if verdict.forbidden else "not granted at"
            reason = f"{'granted by' if verdict.allowed else how} {verdict.rule}"
            if op_of(event) == "tamper":
                reason = "no run may do this"
            elif not breach and not verdict.allowed:
                reason = "not forbidden, and it failed by itself"
            now = "breach" if breach else "allow"
            owner = history.calls.get(event["call_uid"])
            yield Difference(owner, event, event["verdict"], now, verdict.rule, reason)


def _decision(call: Record, decision: Decision) -> tuple[str, str]:
    if decision.decision == "block":
        return "block", decision.reason
    # Results are not stored, so only the labels that the run itself found in arguments are known.
    labelled = any(signal["kind"] == "labelled_argument" for signal in call["signals"])
    if labelled and (refused := sorted(set(call["taints"]) & set(decision.refuses))):
        return "block", f"an argument carries the label {refused[0]}, which the tool refuses"
    if decision.approval is None:
        return decision.decision, decision.reason
    if "decided" not in call:
        return "wait", "it would wait for approval"
    if call["decision"] == "block":
        return "block", call["reason"]
    return decision.decision, decision.reason
