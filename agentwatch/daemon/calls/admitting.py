"""All that decides a call before it begins: the gate, labelled results, and the gateway's word."""

import os
import time
from dataclasses import dataclass
from typing import Any

from agentwatch.analysis.threats.signals import Signals
from agentwatch.daemon.calls.approvals import Approvals, PendingApproval
from agentwatch.daemon.calls.intents import Intents
from agentwatch.daemon.calls.requests import Begin
from agentwatch.daemon.state.live import Generation, LiveRun
from agentwatch.kernel import abi
from agentwatch.policy.judge import gate


@dataclass(slots=True)
class Ruling:
    request: Begin
    task: abi.Task  # the thread that asked
    policy: Generation
    decision: gate.Decision
    record: dict[str, Any]  # for the store, redacted; it has no number yet
    approver: str | None  # who approved this very call at a gateway
    approval: PendingApproval | None = None


def rule(
    run: LiveRun,
    task: abi.Task,
    request: Begin,
    signals: Signals,
    intents: Intents,
    approvals: Approvals,
) -> Ruling:
    policy, tool, role, args = run.policy, request.tool, request.role, request.args
    compiled = policy.compiled
    source = request.source["sha256"] if request.source else None
    decision = gate.decide(compiled, tool, role, args, resolve=run.resolve, source_sha256=source)
    finding = signals.on_begin(run.id, tool, request.id, role, args, decision.refuses)
    claim = intents.claim(run.id, tool, request.id, args)

    verdict, reason = decision.decision, decision.reason
    if finding.block and verdict != "block":
        verdict, reason = "block", finding.block
    approver = claim.approver if verdict != "block" else None
    waits = decision.approval is not None and verdict != "block" and not (run.audit or approver)
    if approver:
        reason = f"{reason}; approved by {approver}"
    elif waits and approvals.is_full(run.id):
        verdict, reason, waits = "block", "too many of this run's calls wait for approval", False

    uid = os.urandom(8).hex()
    record = {
        "uid": uid,
        "id": request.id or f"call_{uid[:8]}",
        "run": run.no,
        "parent": task.call if task.call not in (0, abi.NO_SUCH_CALL) else None,
        "tool": tool,
        "role": role,
        "args": compiled.redact(args),
        "decision": verdict,
        "reason": compiled.redact(reason),
        "signals": claim.beside(finding.signals + request.signals),
        "intent": claim.intent,
        "policy_sha256": compiled.sha256,
        "started": time.time_ns(),
        "pid": task.pid,
        "grants": gate.literals_to_json(decision.literals),
        "taints": list(dict.fromkeys((*decision.taints, *finding.labels))),
        "refuses": decision.refuses,
        "source": request.source,
        "origin": "agent",
        "pending": waits,
    }
    if verdict == "constrain":
        record["constrained_args"] = compiled.redact(decision.args)
    if decision.background:
        record["background"] = True
    return Ruling(request, task, policy, decision, record, approver)
