"""Acknowledging, closing, muting, reopening and annotating incidents. It needs no daemon."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.policy.judge.redact import Redactor
from agentwatch.records import values
from agentwatch.records.incident import LEAVES, Handling, Incident
from agentwatch.store import database, keys, schema
from agentwatch.store.chain import Chain
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.incidents import actions, causes, steps
from agentwatch.store.write.incidents.opening import MAX_CAUSES
from agentwatch.store.write.incidents.steps import ANY_AGENT, IncidentStep

_MASK = Redactor(())  # a note may quote the very token that leaked


class OlderFormat(AgentwatchError):
    """No daemon of this release has opened the store yet."""


class Handled(NamedTuple):
    incident: Incident  # as it was before
    changed: int  # how many incidents of its group; 0 if they were in that state already


def handle(
    layout: Layout, names: Sequence[str], how: Handling, user: str, why: str | None
) -> list[Handled]:
    """Does it to each incident's whole group, or with an unknown name to none."""
    with database.explained(layout.store), Reader(layout) as reader:
        found = {each.id: each for each in map(reader.find_incident, names)}
        with closing(database.open_to_write(layout.store)) as db:
            chain = Chain(db, keys.Signer(layout), layout.store)
            if chain.format is not schema.newest():
                raise OlderFormat(f"{layout.store} has an earlier format; restart the daemon")
            clerk = _IncidentClerk(
                chain, reader, how, values.clean(user), why and values.clean(_MASK(why))
            )
            with chain.extending():
                done = [Handled(each, clerk.handle(each)) for each in found.values()]
                if any(each.changed for each in done):
                    chain.checkpoint()
        return done


class _IncidentClerk:
    def __init__(
        self, chain: Chain, reader: Reader, how: Handling, user: str, why: str | None
    ) -> None:
        self._chain, self._reader = chain, reader
        self._how, self._user, self._why = how, user, why

    def handle(self, incident: Incident) -> int:
        db, now = self._chain.db, time.time_ns()
        own = steps.newest(db, incident.id) or self._stand_in(incident)
        state = LEAVES.get(self._how, own.state)
        members = [own]
        if self._how != "note":
            members = steps.of_members(db, own.lead) or members
            if not self._why:  # a reason is worth keeping, even where it changes nothing
                members = [each for each in members if each.state != state]
        if not members:
            return 0
        owner = {"run": own.run or None, "call": own.call or None, "when": now}
        _, fields = actions.action_record(self._how, incident.id, self._user, self._why, **owner)
        actions.add_action(self._chain, fields)
        for member in members:
            step = IncidentStep(*member[:3], now, self._how, state, member.lead)
            step._replace(user=self._user, why=self._why).store(self._chain)
        if self._how == "mute":
            self._silence(incident, own._replace(time=now))
        return len(members)

    def _silence(self, incident: Incident, own: IncidentStep) -> None:
        """Marks the causes of the group's first incident, or of this one if that was pruned."""
        db = self._chain.db
        first = steps.newest(db, own.lead)
        holder = first if first and first.lead == own.lead else own
        step = IncidentStep(*holder[:3], own.time, "silenced", "muted", own.lead, agent=ANY_AGENT)
        for cause in sorted(steps.causes_of(db, holder.incident) or set(self._causes(incident))):
            step._replace(cause=cause).store(self._chain)

    def _causes(self, incident: Incident) -> Iterator[str]:
        """Of an incident from format 1, which has no steps to name them."""
        if incident.blocked and incident.call_uid:
            call = self._reader.find_call(incident.call_uid).exact()
            if not call.approver:
                yield causes.of_block(incident.tool, call.reason)
        breaches = self._reader.events(
            run=incident.run, call=incident.call_uid, outside=not incident.call_uid, breaches=True
        )
        for event in islice(breaches, MAX_CAUSES):
            if not event.approver:
                yield causes.of_stored_breach(event.exact())

    def _stand_in(self, incident: Incident) -> IncidentStep:
        """For the step that an incident from format 1 lacks."""
        run = self._reader.selection(run=incident.run).run or 0
        call = int(incident.id.removeprefix("inc-")) if incident.call_uid else 0
        return IncidentStep(incident.id, run, call, 0, "", incident.state, incident.id)
