"""A run's request to begin a call, put through the admission with what only the daemon knows."""

import os
import time
from dataclasses import dataclass
from typing import Any

from agentwatch.analysis.threats.signals import Signals
from agentwatch.core.party import Party
from agentwatch.core.tracing.traceparent import SpanRef
from agentwatch.daemon.calls import reaching
from agentwatch.daemon.calls.approvals import MAX_WAITING, Approvals
from agentwatch.daemon.calls.intents import Claim
from agentwatch.daemon.calls.requests import Begin
from agentwatch.daemon.sessions import spans
from agentwatch.daemon.state.live import Generation, LiveRun
from agentwatch.kernel import abi
from agentwatch.policy.compile.compiler import CompiledProfile
from agentwatch.policy.judge import literals
from agentwatch.policy.judge.admission import Admission, CallRequest, admit
from agentwatch.policy.judge.circumstances import Circumstances
from agentwatch.policy.judge.scopes import Grant


@dataclass(slots=True)
class Admitted:
    request: Begin
    task: abi.Task  # the thread that asked
    party: Party
    policy: Generation
    profile: CompiledProfile
    admission: Admission
    uid: str
    id: str
    record: dict[str, Any]  # for the journal; it has no number yet
    span: SpanRef


def decide(
    run: LiveRun,
    task: abi.Task,
    request: Begin,
    policy: Generation,
    circumstances: Circumstances,
    claim: Claim,
    signals: Signals,
    approvals: Approvals,
) -> Admitted:
    party, tool, role, args = circumstances.party, request.tool, request.role, request.args
    admission = admit(
        policy.compiled,
        CallRequest(tool, role, args, request.source["sha256"] if request.source else None),
        resolve=run.resolve,
        screen=lambda refuses: signals.on_begin(
            run.id, tool, request.id, role, args, refuses, party.session
        ),
        audit=run.audit,
        circumstances=circumstances,
    )
    scope = admission.profile.scopes[-1]
    is_checked = scope.checks or scope.when or scope.arguments or scope.approval_when
    if request.unnamed and (is_checked or policy.compiled.bound.rego):
        admission = admission.refused(
            f"its arguments are checked ({scope.where}), but a decorator beneath "
            "@agentwatch.tool hides which parameter each is for; pass them by keyword"
        )
    profile, terms = policy.compiled.profile(tool, role), request.terms
    if terms and terms.limits:
        profile = policy.compiled.limited(profile, terms.limits)
    if terms and admission.clamped is not None:
        admission = admission.refused(f"{admission.reason}, and this tool cannot be constrained")
    inferred: dict[str, Any] = {}
    if terms and terms.reach:
        around = run.grants(task.seal) if task.seal else []
        grants = [Grant(profile, admission.literals), *around]
        admission, named = reaching.checked(run, admission, grants, terms.reach)
        inferred = {"attribution": "inferred", "named": named}
    if claim.approver:
        admission = admission.approved_by(claim.approver)
    if admission.wait is not None and approvals.is_full(run.id):
        admission = admission.refused(
            f"too many of this run's calls wait for approval: the limit is {MAX_WAITING:,}"
        )
    uid = os.urandom(8).hex()
    call_id = request.id or f"call_{uid[:8]}"
    above = spans.parent_of_call(run, task, request.span)
    record = {
        **admission.fields(),
        **party._asdict(),
        **spans.fields(above),
        "uid": uid,
        "id": call_id,
        "run": run.no,
        "parent": task.call if task.call not in (0, abi.NO_SUCH_CALL) else None,
        "signals": claim.beside([*admission.screening.signals, *request.signals]),
        "intent": claim.intent,
        "started": time.time_ns(),
        "pid": task.pid,
        "grants": literals.to_json(admission.literals),
        "source": request.source,
        "origin": "agent",
        "pending": admission.wait is not None,
        "background": admission.gate.background,
        **inferred,
    }
    span = above._replace(span_id=uid)
    return Admitted(request, task, party, policy, profile, admission, uid, call_id, record, span)
