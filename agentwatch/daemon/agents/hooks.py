"""A tool that is no shell is a call from the hook before it to the hook after it.

It runs in the agent's own process, so the gate judges what its arguments name, and what the
process does there meanwhile is inferred to be the call's.
"""

import hashlib
import json
import os
import time
from collections.abc import Sequence

from agentwatch.agents.base import HookEvent, Json, Reach, WiringNotes
from agentwatch.core.client import RESULT_PREFIX, CallOutcome
from agentwatch.core.errors import AgentwatchError
from agentwatch.daemon.agents import leaks
from agentwatch.daemon.agents.conversations import InferredCall, identity
from agentwatch.daemon.agents.orders import Orders
from agentwatch.daemon.agents.visit import LinkVisit
from agentwatch.daemon.calls import notices
from agentwatch.daemon.calls.requests import AgentTerms
from agentwatch.daemon.state.live import InferenceWindow, LiveCall
from agentwatch.undo.keeping.claims import PathClaim


def answer(visit: LinkVisit) -> Orders:
    try:
        payload = json.loads(visit.request.stdin)
    except (ValueError, RecursionError) as error:
        raise AgentwatchError(f"the hook's payload is not valid JSON: {error}") from None
    if not isinstance(payload, dict):
        raise AgentwatchError("the hook's payload is not a JSON object")
    event, output = visit.agent.event(payload), None
    if event.moment == "before":
        output = _before(visit, event, payload)
    elif event.moment in ("after", "failed"):
        output = _after(visit, event)
    elif event.moment == "idle":
        with visit.run.lock:
            left = visit.conversation.end_turn(event.thread)
        for each in left:
            _close(visit, each.call, "raised")
    return Orders().output(json.dumps(output) if output else "").exit(0)


def _before(visit: LinkVisit, event: HookEvent, payload: Json) -> Json | None:
    agent, run, conversation = visit.agent, visit.run, visit.conversation
    with run.lock:
        if agent.is_shell(event):
            conversation.gated.append(hash(identity(event)))
            conversation.announce(event)
            return agent.before_shell(payload, WiringNotes.of(visit.request.env))
    reach = _resolved(visit, agent.reach(event), event.cwd)
    limits = None if run.audit else WiringNotes.of(visit.request.env).limits
    terms = AgentTerms(reach, limits if agent.sandboxes_all_tools else None)
    answer = visit.begin(event, terms)
    with run.lock:
        call = run.open[answer["uid"]]
        conversation.gated.append(hash(identity(event)))
        conversation.inferred.append(InferredCall(event, call, reach, answer))
        if not visit.is_sealed:
            claim = PathClaim(call.no, reach.writes, bool(reach.writes or reach.unknown))
            run.windows = [*run.windows, InferenceWindow(claim, reach, time.time_ns())]
    visit.calls.tell_claims(run)
    return None


def _after(visit: LinkVisit, event: HookEvent) -> Json | None:
    agent, run, conversation = visit.agent, visit.run, visit.conversation
    with run.lock:
        never_started = conversation.take_announced(event)
        found = conversation.take_inferred(event)
        # With no id, a hook of the user's may have changed the arguments since.
        unknowable = not event.id and (found or agent.is_shell(event))
        was_gated = unknowable or hash(identity(event)) in conversation.gated
    if never_started and agent.has_run(event):
        raise visit.stop_run("a command has run in a shell that agentwatch did not start")
    if event.moment == "after" and conversation.is_whole and not was_gated:
        raise visit.stop_run(f"{event.tool} has run, and its hook had not asked first")
    # With no record of it, an earlier daemon may have begun it.
    adopted = (c for c in list(run.open.values()) if not c.pid and c.id == event.id)
    call = found.call if found else None if visit.is_sealed else next(adopted, None)
    if call is None:
        return None
    result = event.result if isinstance(event.result, str) else json.dumps(event.result)
    visit.calls.catch_up(run)
    leaked = leaks.find(run, call, event.result)
    _close(visit, call, "returned" if event.moment == "after" and not leaked else "raised", result)
    if leaked and not run.audit:
        return agent.told(event, notices.of_withheld(call, *leaked), withheld=True)
    told = call.breaches and notices.for_the_model(call, run.audit)
    return agent.told(event, told, withheld=False) if told else None


def _close(visit: LinkVisit, call: LiveCall, outcome: CallOutcome, result: str = "") -> None:
    run = visit.run
    for window in run.windows:
        if window.claim.call == call.no:
            window.ended = time.time_ns()
    visit.calls.tell_claims(run, ended=call.no)
    digest = hashlib.sha256(result.encode("utf-8", "replace")).hexdigest() if result else None
    visit.calls.close(run, call, outcome, digest, result[:RESULT_PREFIX] or None)


def _resolved(visit: LinkVisit, reach: Reach, cwd: str) -> Reach:
    run = visit.run

    def real(path: str) -> list[str]:
        """Agents differ on whether `..` or a symlink comes first, and some trim a path."""
        path = path.strip()
        path = run.machine["home"] + path[1:] if path.split("/")[0] == "~" else path
        whole = os.path.join(run.machine["cwd"], cwd, path)
        if run.view is None:
            raise AgentwatchError("the run's mounts are gone")
        try:
            return [run.view.resolve_outside_processes(p) for p in {whole, os.path.normpath(whole)}]
        except OSError as error:
            raise AgentwatchError(f"cannot resolve {path}: {error.strerror}") from None

    def all_of(paths: Sequence[str]) -> list[str]:
        return sorted({each for path in paths for each in real(path)})

    guesses = [(verb, each) for verb, path in reach.guesses for each in real(path)]
    return reach._replace(reads=all_of(reach.reads), writes=all_of(reach.writes), guesses=guesses)
