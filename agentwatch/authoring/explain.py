"""The verdict on an action that nobody has taken, as the gate and the kernel would give it."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from agentwatch.authoring.spelling import Part, Speller, judge_parts
from agentwatch.core.party import Party
from agentwatch.policy import verbs
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.judge import requests, verdicts
from agentwatch.policy.judge.actions import Action, HttpUse, SecretUse
from agentwatch.policy.judge.admission import Admission, CallRequest, admit
from agentwatch.policy.judge.circumstances import UNKNOWN, Circumstances, tally_of
from agentwatch.policy.judge.profile import Profile
from agentwatch.policy.judge.rulebook import Rulebook
from agentwatch.policy.judge.scopes import grants_of
from agentwatch.policy.mistakes import PolicyError, quote, suggest

_CAN_WAIT = ("read", "write")


class Explanation(NamedTuple):
    verdict: str  # allow, breach, or block where the call does not begin
    rule: str | None
    reason: str
    op: str
    target: str  # as it was judged
    decision: str | None  # the gate's, within a call
    response: str | None  # to a breach


def decide(
    rulebook: Rulebook[Profile],
    tool: str,
    role: str | None,
    args: dict[str, Any],
    circumstances: Circumstances = UNKNOWN,
) -> Admission:
    """The admission on this machine, of a tool whose source is the pinned one."""
    known, cwd = rulebook.bound.tools.get(tool), rulebook.bound.cwd
    request = CallRequest(tool, role, args, known.sha256 if known else None)
    return admit(
        rulebook,
        request,
        resolve=lambda path: os.path.realpath(os.path.join(cwd, path)),
        circumstances=circumstances,
    )


def supposing(
    session: str | None, user: str | None, history: Sequence[tuple[str, str | None, str, int]]
) -> Circumstances:
    """`history` has rows of a tool, a role, a decision and a count."""
    return Circumstances(Party.of(session, user), lambda: tally_of(history))


def _with_secret(rulebook: Rulebook[Profile], subject: str, action: Action, name: str) -> Part:
    if not isinstance(action, HttpUse):
        raise PolicyError("only an `http` request can use a secret")
    if name not in (known := [each.name for each in rulebook.bound.secrets]):
        hint = f"; {suggest(name, known)}" if known else ""
        raise PolicyError(f"the policy has no secret {quote(name)}{hint}")
    return Part(f"{subject} with {name}", SecretUse(name, action.origin))


def explain(
    rulebook: Rulebook[Profile],
    machine: Machine,
    op: str,
    target: str,
    argv: Sequence[str] = (),
    *,
    tool: str | None = None,
    role: str | None = None,
    args: dict[str, Any] | None = None,
    secret: str | None = None,
    circumstances: Circumstances = UNKNOWN,
) -> Explanation:
    op = op.lower()
    parts = Speller(machine).parts(op, target, argv)
    if secret is not None:
        parts.append(_with_secret(rulebook, parts[0].subject, parts[0].action, secret))
    call = None if tool is None else decide(rulebook, tool, role, args or {}, circumstances)
    subject, verdict = judge_parts(grants_of(rulebook, call), parts)
    decision = call.decision if call else None
    if call and call.blocked:
        return Explanation("block", None, call.reason, op, subject, decision, None)
    if verdict.allowed:
        reason = f"granted by {verdict.rule}"
        if call and call.wait is not None:
            reason += "; the call would first wait for approval"
        return Explanation("allow", verdict.rule, reason, op, subject, decision, None)
    if verdict.forbidden:
        reason = f"forbidden by {verdict.rule}"
    else:
        scope = "the orchestrator" if tool is None else f"the tool {quote(tool)}"
        reason = f"not granted to {scope} ({verdict.rule})"
    use = parts[-1].action
    if isinstance(use, SecretUse) and subject == parts[-1].subject and not verdict.forbidden:
        sendable = requests.sendable(rulebook.bound, use.origin)
        if use.name not in (each.name for each in sendable):
            reason = f"{use.origin} is not in the `send_to` of {use.name}"
    response = "deny" if op == "http" else verdicts.response(rulebook, verdict.forbidden)
    response = "record" if rulebook.mode == "audit" else response
    if response == "ask" and verbs.OF_OP.get(op) in _CAN_WAIT:
        reason += "; it would wait for a person"
    elif response == "ask":
        reason, response = f"{reason}; only a read or a change of a file can be asked about", "deny"
    return Explanation("breach", verdict.rule, reason, op, subject, decision, response)
