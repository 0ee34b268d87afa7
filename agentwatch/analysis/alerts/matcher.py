"""Tries a policy's alerts on one run, event by event. It does no I/O, and its memory is bounded."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from agentwatch.analysis.alerts import sightings
from agentwatch.analysis.alerts.copies import Copies, Origins
from agentwatch.analysis.alerts.downloads import Downloads, is_utility
from agentwatch.analysis.alerts.remembering import Newest, RecentDeeds
from agentwatch.analysis.alerts.sightings import RaisedAlert, Sighting, took_effect
from agentwatch.analysis.alerts.steps import Locate, StepMatcher, book_of
from agentwatch.policy import temporary, verbs
from agentwatch.policy.bound import BoundAlert
from agentwatch.policy.matching import targets
from agentwatch.records.call import Signal
from agentwatch.store.write.event_row import Actor, EventRow

CALLS = 4096  # as many as a run can have open
MOST_OUTSIDE_CALLS = 16  # alerts of one rule, each on another target

_PORTS = 64
_SEARCHES = 64
_ORCHESTRATORS = 256
_SEARCHERS = ("grep", "rg", "ag", "ack", "ugrep")
_ANY_ADDRESS = ("0.0.0.0", "::")
_path_of = itemgetter(3)

_Steps = tuple[Sighting, ...]


@dataclass(slots=True)
class _Unit:
    """What is known of one call. All that happens outside calls counts as call 0."""

    tool: str | None = None
    marks: dict[str, _Steps] = field(default_factory=dict)  # by rule: what its `after` has seen
    raised: dict[str, set[str]] = field(default_factory=dict)  # by rule: the keys of its alerts
    listeners: Newest[tuple[str, int], None] | None = None


class AlertMatcher:
    """Calls go by number. With `counted`, the caller tells of data that was sent; without it,
    each connection is taken to send some."""

    def __init__(self, alerts: tuple[BoundAlert, ...], locate: Locate, counted: bool) -> None:
        self.alerts, self._book = alerts, book_of(alerts)
        self._locate, self._counted = locate, counted
        self._outside = _Unit()
        self._calls = Newest[int, _Unit](CALLS)
        self._of_run: dict[str, _Steps] = {}  # the marks of rules with `within: run`
        self._recent = RecentDeeds()
        self._copies, self._downloads = Copies(self._recent), Downloads(self._recent)
        self._searches = Newest[int, frozenset[int]](_SEARCHES)  # by pid: hashes of its arguments
        self._found: list[RaisedAlert] = []
        self._orchestrators = Newest[int, None](_ORCHESTRATORS)  # the pids that have made calls
        # Live processes that may yet prove to be orchestrators, and the alerts that wait on that.
        self._doubted = Newest[int, dict[str, RaisedAlert]](_ORCHESTRATORS)

    def set_alerts(self, alerts: tuple[BoundAlert, ...]) -> None:
        """On a reload. A rule whose name and `after` stay the same keeps what it has seen."""
        new = {(alert.name, _shape(alert)) for alert in alerts}
        changed = [each.name for each in self.alerts if (each.name, _shape(each)) not in new]
        units = (self._outside, *self._calls.values())
        readings = (reading.origins for reading in self._copies.readings.values())
        known: list[dict[str, Any]] = [self._of_run, *(unit.marks for unit in units), *readings]
        known += self._copies.files.values()
        for by_rule in known:
            for name in changed:
                by_rule.pop(name, None)
        self.alerts, self._book = alerts, book_of(alerts)

    def take(self) -> list[RaisedAlert]:
        """What was raised since the last time."""
        found, self._found = self._found, []
        return found

    def began(self, call: int, tool: str, pid: int) -> None:
        self._unit(call).tool = tool
        self._orchestrators.put(pid, None)
        if self._doubted.pop(pid, None) is not None:
            self._excuse(pid)

    def signalled(self, actor: Actor, time: int, signals: Iterable[Signal]) -> None:
        for each in signals:
            self._see(Sighting(time, actor, "signal", signal=each["kind"], detail=each["detail"]))

    def sent(self, seen: Sighting) -> None:
        """Data went out, last at `seen.time`."""
        if not self._stays_in_call(seen):
            self._see(seen)

    def events(self, rows: Sequence[EventRow]) -> None:
        """Most events are opens that no rule names, and those must cost next to nothing."""
        if not self.alerts:
            return
        named = self._book.paths.among(filter(None, map(_path_of, rows)))
        copies, downloads = self._copies.files, self._downloads.files
        readings, writers = self._copies.readings, self._downloads.writers
        remember = self._recent.append
        for row in rows:
            if row[2][0] != "read":
                remember(row)
                if readings or writers or row[4]:
                    self._event(row, row[3] in named)
                    continue
            elif row[4]:
                self._event(row, row[3] in named)
                continue
            if (
                (named and row[3] in named)
                or (copies and row[3] in copies)
                or (downloads and row[3] in downloads)
            ):
                self._event(row, row[3] in named)

    def _event(self, row: EventRow, is_named: bool) -> None:
        op, extra = row.kind.op, row.extra or {}
        if op == "exit":
            self._searches.pop(row.actor.pid, None)
            self._downloads.ended(row.actor.pid)
            self._settle(row.actor.pid)
        elif op in ("connect", "listen") and "port" in extra:  # a request goes by its connection
            self._address(row)
        elif row.path and took_effect(row):
            folder = extra.get("temporary") if self._book.names_temporary or op == "exec" else None
            alias = temporary.alias(row.path, folder)
            if op == "exec":
                self._exec(row, alias)
            elif op == "read":
                self._read(row, row.path, is_named or bool(alias), alias)
            elif op in verbs.OF_OP:
                self._change(row, row.path, is_named or bool(alias), alias)

    def _address(self, row: EventRow) -> None:
        seen = sightings.of_address(row, row.kind.op)
        # Port 0 only asks for a route. An attempt that failed by itself was still allowed.
        if not seen.port or not (took_effect(row) or row.kind.outcome == "failed"):
            return
        self._see(seen)
        if not took_effect(row):
            return
        if seen.verb == "listen":
            unit = self._unit(row.actor.call)
            unit.listeners = unit.listeners or Newest(_PORTS)
            unit.listeners.put((seen.address or "", seen.port), None)
        elif not self._stays_in_call(seen):
            if not self._counted:
                self._see(seen._replace(verb="send"))
            if "run_download" in self._book.verbs:
                self._see_all(self._downloads.connected(seen))

    def _stays_in_call(self, seen: Sighting) -> bool:
        """Whether it goes to a server of the same call, as in a test suite."""
        listeners, address = self._unit(seen.actor.call).listeners, seen.address or ""
        if not listeners or not seen.port or not address:
            return False
        place = targets.address(address, connecting=True)
        is_local = any(place in each for each in targets.LOOPBACK) or self._locate(address)[1]
        bound = (address, *_ANY_ADDRESS) if is_local else ()
        return any((each, seen.port) in listeners for each in bound)

    def _exec(self, row: EventRow, alias: str | None) -> None:
        argv = tuple((row.extra or {}).get("argv", ()))
        seen = Sighting(row.time, row.actor, "exec", row.path, argv)
        if seen.program in _SEARCHERS:
            names = frozenset(hash(os.path.basename(word)) for word in argv[1:])
            self._searches.put(row.actor.pid, names)
        self._see(seen, alias)
        if "run_download" in self._book.verbs:
            self._see_all(self._downloads.started(seen))

    def _read(self, row: EventRow, path: str, is_named: bool, alias: str | None) -> None:
        origins = self._copies.files.get(path)
        if not (is_named or origins or path in self._downloads.files):
            return
        seen = Sighting(row.time, row.actor, "read", path)
        self._see(seen, alias, origins)
        if path in self._downloads.files:
            self._see_all(self._downloads.read(seen))

    def _change(self, row: EventRow, path: str, is_named: bool, alias: str | None) -> None:
        op, new_path = row.kind.op, (row.extra or {}).get("new_path")
        if op == "write":
            self._copies.wrote(row)
            self._downloads.wrote(row)
        elif op == "delete" or new_path:
            self._copies.files.follow(op, path, new_path)
            self._downloads.files.follow(op, path, new_path)
        if is_named:
            seen = Sighting(row.time, row.actor, verbs.OF_OP[op], path)
            self._see(seen, alias)
            if op == "delete":
                self._see(seen._replace(verb="delete"), alias)
            elif new_path:
                self._moved(seen._replace(verb="read"), alias, new_path)
        if new_path and "write" in self._book.verbs:
            alias = temporary.alias(new_path, (row.extra or {}).get("new_temporary"))
            self._see(Sighting(row.time, row.actor, "write", new_path), alias)

    def _moved(self, seen: Sighting, alias: str | None, new_path: str) -> None:
        """Under its new name a watched file counts as a copy."""
        origins = {
            alert.name: seen
            for alert, after, _ in self._book.rules
            if after and after.names(seen, alias, self._locate)
        }
        if origins:
            self._copies.add(new_path, origins)

    def _see_all(self, found: Iterable[Sighting]) -> None:
        for seen in found:
            self._see(seen)

    def _see(
        self, seen: Sighting, alias: str | None = None, copy_of: Origins | None = None
    ) -> None:
        if seen.verb not in self._book.verbs and not copy_of:
            return
        unit, taken = self._unit(seen.actor.call), {}
        for alert, after, then in self._book.rules:
            name = alert.name
            marks = self._of_run if alert.within == "run" else unit.marks
            before = marks.get(name, ())
            is_due = not after or (before and before[-1].time <= seen.time)
            is_told = seen.actor.call and name in unit.raised
            if is_due and not is_told and self._matches(then, seen, alias, unit):
                self._raise(unit, RaisedAlert(alert, (*before, seen)))
            if not after:
                continue
            if copy_of and name in copy_of and self._admits(after, seen, unit):
                steps: _Steps = (copy_of[name], seen)
            elif self._matches(after, seen, alias, unit):
                steps = (seen,)
            else:
                continue
            marks.setdefault(name, steps)
            if after.step.skip_orchestrator and not seen.actor.call and not is_utility(seen):
                self._doubted.put(seen.actor.pid, self._doubted.get(seen.actor.pid, {}))
            if seen.verb in ("read", "signal") and "read" in after.verbs:
                taken[name] = steps[0]
        if taken:
            self._copies.read(seen, taken)

    def _matches(self, step: StepMatcher, seen: Sighting, alias: str | None, unit: _Unit) -> bool:
        if seen.verb not in step.verbs or not step.names(seen, alias, self._locate):
            return False
        return self._admits(step, seen, unit)

    def _admits(self, step: StepMatcher, seen: Sighting, unit: _Unit) -> bool:
        if step.step.skip_searches and seen.verb == "read" and seen.program in _SEARCHERS:
            named = self._searches.get(seen.actor.pid, frozenset())
            if hash(os.path.basename(seen.path or "")) not in named:
                return False
        is_orchestrators = not seen.actor.call and seen.actor.pid in self._orchestrators
        if step.step.skip_orchestrator and is_orchestrators:
            return False
        return step.admits(seen, unit.tool)

    def _settle(self, pid: int) -> None:
        """A process has ended. In a run with calls it may have had others make them."""
        waiting = self._doubted.pop(pid, {})
        if waiting and self._orchestrators:
            self._excuse(pid)
        else:
            for alert in waiting.values():
                self._raise(self._unit(alert.call), alert)

    def _excuse(self, pid: int) -> None:
        """Forgets what an orchestrator did before it was known to be one."""

        def is_own(seen: Sighting) -> bool:
            return seen.actor.pid == pid and not seen.actor.call

        readings = [reading.origins for reading in self._copies.readings.values()]
        for alert, after, _ in self._book.rules:
            if not after or not after.step.skip_orchestrator:
                continue
            for marks in (self._outside.marks, self._of_run):
                if alert.name in marks and is_own(marks[alert.name][0]):
                    del marks[alert.name]
            for origins in (*readings, *self._copies.files.values()):
                if alert.name in origins and is_own(origins[alert.name]):
                    del origins[alert.name]

    def _raise(self, unit: _Unit, alert: RaisedAlert) -> None:
        first, after = alert.steps[0].actor, alert.rule.after
        if after and after.skip_orchestrator and not first.call and first.pid in self._doubted:
            self._doubted[first.pid].setdefault(alert.rule.name, alert)
            return
        keys = unit.raised.setdefault(alert.rule.name, set())
        if alert.key not in keys and len(keys) < MOST_OUTSIDE_CALLS:
            keys.add(alert.key)
            self._found.append(alert)

    def _unit(self, call: int) -> _Unit:
        if not call:
            return self._outside
        unit = self._calls.get(call) or _Unit()
        self._calls.put(call, unit)
        return unit


def _shape(alert: BoundAlert) -> object:
    """Its `after`, without the lines on which it was written."""
    if not (step := alert.after):
        return None
    files = tuple(rule._replace(rule="") for rule in step.files)
    return step._replace(files=files, network=tuple(r._replace(rule="") for r in step.network))
