"""An incident out of the store, with as much of its run as decides its verdicts."""

import os
from dataclasses import replace
from typing import NamedTuple

from agentwatch.authoring.history import History
from agentwatch.authoring.recorded import histories
from agentwatch.authoring.session_replay import read_ahead
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.binding.network import LocalNetwork
from agentwatch.policy.judge.from_records import is_settled, named_events
from agentwatch.policy.language.load import BUILTIN
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run
from agentwatch.store.query.reader import Reader


class IncidentCase(NamedTuple):
    """It no longer needs the store, so it can be used with the caller's rights."""

    incident: Incident
    history: History
    policy: str | None  # a built-in's name or a file's real path; a gateway records neither


def read(reader: Reader, layout: Layout, name: str) -> IncidentCase:
    incident = reader.find_incident(name)
    if incident.alert is not None:
        raise AgentwatchError(
            f"{incident.id} is an alert, so nothing was stopped. To hear no more of it, run"
            f" `agentwatch incidents mute {incident.id}`, or change `{incident.alert}` under"
            " `alerts` in the policy"
        )
    if incident.run is None:
        call = reader.find_call(incident.call_uid or "").exact()
        return IncidentCase(incident, _at_a_gateway(call, layout), None)
    (history,) = histories(reader, layout, [incident.run])
    stored = reader.events(run=incident.run, through=incident.last_seq)
    events = [_resolved(event.exact()) for event in stored if _matters(event)]
    owner = history.calls.get(incident.call_uid or "")
    *_, newest = history.run.policy_sha256, *(each["policy_sha256"] for each in history.run.reloads)
    bound = history.policies.get((owner and owner.policy_sha256) or "", history.policies[newest])
    events += named_events(owner, bound.temporary) if owner and owner.blocked else ()
    # Of the files that a run guards, its policy's own is the first.
    policy = bound.name if bound.name.startswith(BUILTIN) else bound.guarded[0]
    history = replace(history, events=lambda: iter(events), elsewhere=read_ahead(history))
    return IncidentCase(incident, history, policy)


def _matters(event: Event) -> bool:
    """Most events are allowed reads, on which no later verdict depends."""
    return event.op != "read" or event.is_breach or bool(event.labels)


def _resolved(event: Event) -> Event:
    """A run may end before the recorder has followed a refused path. Rules are about the file."""
    typed = event.is_breach and event.path_resolved is False and not is_settled(event)
    if typed and event.op in ("read", "write", "exec") and event.paths[0].startswith("/"):
        return replace(event, path=os.path.realpath(event.paths[0]))
    return event


def _at_a_gateway(call: Call, layout: Layout) -> History:
    """A call that the gateway blocked belongs to no run, so it is judged as if made here."""
    run = Run(
        id="",
        name=None,
        machine="",
        user="",
        command=[],
        cwd=os.getcwd(),
        policy_sha256=call.policy_sha256 or "",
        engine="",
        mode="enforce",
        started=call.started,
        begin_seq=call.begin_seq,
    )
    machine = Machine.here(state_dir=layout.root)
    return History(run, machine, {}, {call.uid: call}, lambda: iter(()), LocalNetwork())
