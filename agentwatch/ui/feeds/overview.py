"""The runs and incidents that `watch` lists, kept up to date from the store."""

import time
from collections.abc import Iterator
from contextlib import suppress

from agentwatch.core.errors import AgentwatchError
from agentwatch.records.incident import SEVERITIES, STATES, Incident, IncidentState
from agentwatch.records.run import Run
from agentwatch.store.query.reader import Reader

MAX_OPEN = 500  # groups of incidents that are open or acknowledged
_RECENT = 100  # runs, and groups in any state
_UNSETTLED: tuple[IncidentState, ...] = ("open", "acknowledged")


class Overview:
    def __init__(self, run: str | None) -> None:
        self._run = run
        self._seen: int | None = None
        self._held: dict[str, Incident] = {}
        self.runs: dict[str, Run] = {}
        self.incidents: list[Incident] = []  # one for each group, the most urgent first
        self.has_more = False  # there are unsettled ones beyond those held

    @property
    def open(self) -> list[Incident]:
        return [each for each in self.incidents if each.state == "open"]

    def look(self, reader: Reader) -> bool:
        """Whether anything has changed."""
        after, head = self._seen, reader.head()
        if after == head:
            return False
        before = self.runs, self.incidents
        if after is None or reader.have_runs_changed(after, head):
            self.runs = self._read_runs(reader)
        changed = {} if after is None else reader.changed_incidents(after, head)
        if after is None or len(set(changed.values())) > MAX_OPEN:
            self._read_incidents(reader)
        elif changed:
            self._update(reader, changed)
        self._seen = head
        for name in {each.run for each in self.incidents if each.run} - self.runs.keys():
            with suppress(AgentwatchError):  # pruned
                self.runs = self.runs | {name: reader.find_run(name)}
        return before != (self.runs, self.incidents)

    def _read_runs(self, reader: Reader) -> dict[str, Run]:
        alive = reader.runs(run=self._run, since=time.time_ns())
        return {run.id: run for run in (*alive, *reader.runs(run=self._run, last=_RECENT))}

    def _read_incidents(self, reader: Reader) -> None:
        found = list(reader.incidents(run=self._run, grouped=True, last=_RECENT))
        self.has_more = False
        if len(found) == _RECENT:
            older = [
                *reader.incidents(run=self._run, grouped=True, states=_UNSETTLED, last=MAX_OPEN)
            ]
            self.has_more = len(older) == MAX_OPEN
            found += older
        self._held = {each.id: each for each in found}
        self._sort()

    def _update(self, reader: Reader, changed: dict[str, str]) -> None:
        """A group's first incident stands for it, or else the first that is of this run."""
        for name in {*changed.values(), *(changed.keys() & self._held.keys())}:
            self._fetch(reader, name)
        groups = {each.group for each in self._held.values()}
        for name, lead in changed.items():
            if lead not in groups and self._fetch(reader, name):
                groups.add(lead)
        self._sort()
        if self.has_more and sum(x.state in _UNSETTLED for x in self.incidents) < MAX_OPEN // 2:
            self._read_incidents(reader)

    def _fetch(self, reader: Reader, name: str) -> bool:
        self._held.pop(name, None)
        with suppress(AgentwatchError):  # pruned
            if self._run in (None, (incident := reader.find_incident(name)).run):
                self._held[name] = incident
        return name in self._held

    def _sort(self) -> None:
        newest_first = sorted(self._one_of_each_group(), key=lambda each: each.time, reverse=True)
        unsettled = sorted((x for x in newest_first if x.state in _UNSETTLED), key=_urgency)
        settled = [each for each in newest_first if each.state not in _UNSETTLED]
        self.has_more |= len(unsettled) > MAX_OPEN
        self.incidents = unsettled[:MAX_OPEN] + settled[:_RECENT]
        self._held = {each.id: each for each in self.incidents}

    def _one_of_each_group(self) -> Iterator[Incident]:
        chosen: dict[str, Incident] = {}
        for each in sorted(self._held.values(), key=lambda x: (bool(x.repeat_of), x.time)):
            chosen.setdefault(each.group, each)
        return iter(chosen.values())


def _urgency(incident: Incident) -> tuple[int, int]:
    return STATES.index(incident.state), -SEVERITIES.index(incident.severity)
