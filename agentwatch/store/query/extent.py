"""The part of the record that a report is about."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from agentwatch.core.party import NOBODY, Party
from agentwatch.records import times
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.operator import OperatorAction
from agentwatch.store.query.reader import Filters, Reader

_LISTED = 1000  # incidents, and operators' actions
_ALERTS = 10_000


@dataclass(frozen=True)
class Extent:
    """Narrows a run, in the terms of the listings' filters."""

    incident: str | None = None
    since: int | None = None
    until: int | None = None
    party: Party = NOBODY

    @property
    def is_window(self) -> bool:
        return (self.since, self.until) != (None, None)

    def _filters(self) -> Filters:
        window: Filters = {"incident": self.incident, "since": self.since, "until": self.until}
        return window | {"session": self.party.session, "user": self.party.user}

    def calls(self, reader: Reader, among: Filters) -> Iterator[Call]:
        return reader.calls(**among | self._filters(), overlapping=True)

    def events(self, reader: Reader, among: Filters, *, outside: bool = False) -> Iterator[Event]:
        return reader.events(**among | self._filters(), outside=outside)

    def incidents(self, reader: Reader, among: Filters) -> list[Incident]:
        """With repeats grouped."""
        if self.incident:
            return [reader.find_incident(self.incident)]
        return list(islice(reader.incidents(**among | self._filters(), grouped=True), _LISTED))

    def alerts(self, reader: Reader, among: Filters) -> dict[str | None, list[Incident]]:
        """By their call's uid."""
        found: dict[str | None, list[Incident]] = {}
        for alert in islice(reader.incidents(**among | self._filters(), alerts=True), _ALERTS):
            if self.incident in (None, alert.id):
                found.setdefault(alert.call_uid, []).append(alert)
        return found

    def actions(self, reader: Reader, among: Filters) -> list[OperatorAction]:
        return list(islice(reader.actions(**among | self._filters()), _LISTED))

    def __str__(self) -> str:
        ends = (("from", self.since), ("until", self.until))
        parts = [f"of {self.incident}"] if self.incident else []
        parts += (f"of the {what} {name!r}" for what, name in self.party._asdict().items() if name)
        parts += (f"{end} {times.to_the_second(times.show(t))}" for end, t in ends if t is not None)
        files = " A call's changes to files are shown whole." if self.is_window else ""
        return f"This report has only the calls and events {' '.join(parts)}.{files}"
