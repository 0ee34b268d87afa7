"""An incident in words, for listings, reports and screens. All of it is inert."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from agentwatch.core.errors import AgentwatchError
from agentwatch.records import outcomes, quoting, times
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident, IncidentNote
from agentwatch.records.operator import LONGEST_WHY, OperatorAction
from agentwatch.records.run import Run
from agentwatch.store.query.reader import Reader
from agentwatch.ui import cited_rules, lines, words

_BREACHES, _RULES, _MEMBERS = 10, 3, 8
_LONGEST = LONGEST_WHY + 400


def note(one: IncidentNote) -> str:
    why = f": {one['why']}" if one["why"] else ""
    done = outcomes.DONE.get(one["action"], one["action"])
    return quoting.clipped(f"{words.moment(one['time'])}  {done} by {one['user']}{why}", _LONGEST)


def standing(incident: Incident) -> str:
    """`high, open, 3 repeats`."""
    parts = incident.severity, incident.state, outcomes.repetition(incident)
    return quoting.clipped(", ".join(filter(None, parts)))


def headline(incident: Incident) -> str:
    return f"{quoting.name(incident.id)}  {standing(incident)}  {quoting.clipped(incident.summary)}"


def alert(incident: Incident) -> str:
    """For a line that stands under its call, and so need not name the tool."""
    what = incident.summary.removeprefix(f"{incident.tool or 'the orchestrator'}: ")
    return quoting.clipped(f"{incident.id} ({incident.severity})  {what}")


def action(one: OperatorAction) -> str:
    targets = dict.fromkeys(("stop", "attach", "detach"), "the run") | {"reload": "the policy"}
    target = targets.get(one.action, one.target)
    if one.action in ("approve", "reject"):
        target = f"{one.tool} [{one.call}]" if one.call_uid else "an action outside any call"
    why = f": {one.why}" if one.why else ""
    done = outcomes.DONE.get(one.action, one.action)
    return quoting.clipped(f"{words.moment(one.time)}  {one.user} {done} {target}{why}", _LONGEST)


def details(reader: Reader, incident: Incident) -> Iterator[tuple[str, str]]:
    """All that a person on call needs, under labels."""
    run = reader.find_run(incident.run) if incident.run else None
    yield "what", quoting.clipped(incident.summary)
    yield "state", standing(incident)
    yield "opened", words.moment(incident.time)
    if run:
        where = quoting.clipped(f"{run.user}@{run.machine}, {outcomes.run_end(run)}")
        yield "run", f"{words.run_title(run)}, {where}"
    if incident.call_uid:
        call = reader.find_call(incident.call_uid)
        yield "call", f"{words.caller(call)} {quoting.arguments(call.args, 400)}".rstrip()
        if incident.blocked:
            yield "decision", outcomes.decision(call, run)
    yield from _actions(reader, incident, run)
    yield from _group(reader, incident)
    yield from (("note", note(one)) for one in _notes(reader, incident))


def _actions(reader: Reader, incident: Incident, run: Run | None) -> Iterator[tuple[str, str]]:
    cwd = run.cwd if run else None

    def line(event: Event) -> str:
        text = lines.action_line(event, event.count, cwd).plain[2:]
        return f"{times.clock(event.time, precise=True)} {text}"

    if incident.evidence:
        for one in incident.evidence:
            who = f"  ({os.path.basename(one['program'])})" if "program" in one else ""
            moment = times.clock(one["time"], precise=True)
            yield "matched", quoting.clipped(f"{moment} {one['what']}{who}")
        return
    if incident.alert is not None:
        for seq in dict.fromkeys((incident.first_seq, incident.last_seq)):
            yield from (("matched", line(one)) for one in reader.events(after=seq - 1, through=seq))
        return
    breaches = list(islice(reader.events(incident=incident.id, breaches=True), _BREACHES))
    yield from (("breach", line(event)) for event in breaches)
    if incident.breaches > _BREACHES:
        yield "", f"and {incident.breaches - _BREACHES:,} more"
    for place in dict.fromkeys(event.rule for event in breaches):
        with suppress(AgentwatchError):  # a policy in a later release's format
            for rule in cited_rules.of_run(reader, run, place)[:_RULES] if run and place else ():
                yield "rule", f"{words.rule(place, cwd)} is {quoting.clipped(rule)}"


def _group(reader: Reader, incident: Incident) -> Iterator[tuple[str, str]]:
    if incident.repeats:
        newest = list(reader.incidents(incident=incident.id, last=_MEMBERS))
        names = [one.id for one in newest if one.id != incident.id]
        earlier = ["…"] if incident.repeats > len(names) else []
        last = f"; the last at {words.moment(newest[-1].time)}"
        yield "repeats", quoting.clipped(", ".join(earlier + names)) + last


def _notes(reader: Reader, incident: Incident) -> list[IncidentNote]:
    """A repeat also gets what was said of its group before it joined."""
    found = list(incident.notes)
    if incident.repeat_of:
        with suppress(AgentwatchError):  # pruned, or not in this bundle
            found += (n for n in reader.find_incident(incident.repeat_of).notes if n not in found)
    return sorted(found, key=lambda one: one["time"])
