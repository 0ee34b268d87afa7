"""Tries each run's alerts on what is about to be stored. An alert is stored with its cause."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from agentwatch.analysis.alerts import stored
from agentwatch.analysis.alerts.matcher import AlertMatcher
from agentwatch.analysis.alerts.remembering import Newest
from agentwatch.analysis.alerts.sightings import RaisedAlert, Sighting
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.daemon.recording import traffic
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.store.database import QueryError
from agentwatch.store.query.flows import flows
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.event_row import Actor, EventRow
from agentwatch.store.write.incidents.opening import alert_record

_log = logging.getLogger(__name__)

_Entry = tuple[str, dict[str, Any]]

_RECALLED = 50_000  # events of a run that an earlier daemon has stored
_RECALLED_CALLS = 4096


class Alerting:
    """For the recorder's thread. `counted` says whether the kernel counts bytes."""

    def __init__(self, runs: dict[int, LiveRun], counted: bool) -> None:
        self._runs, self._counted = runs, counted
        self._matchers: dict[int, AlertMatcher] = {}
        self._owners = Newest[int, int](abi.MAX_CALLS)  # the run of each open call

    def recall(self, layout: Layout, run: LiveRun) -> None:
        """Catches up with an adopted run, before the recorder starts. Its alerts are stored."""
        self._owners.update(dict.fromkeys(run.calls, run.no))
        matcher = self._matcher(run)
        if not matcher.alerts:
            return
        try:
            with Reader(layout) as reader:
                record = reader.find_run(run.id)
                calls = list(reader.calls(run=run.id, last=_RECALLED_CALLS))
                events = [each.exact() for each in reader.events(run=run.id, last=_RECALLED)]
                after = events[0].seq if events else 0
                sent = list(flows(reader, every_reading=True, run=run.id, after=after))
        except (AgentwatchError, QueryError) as error:  # its start is still in the journal
            _log.info("run %s has no stored events for its alerts: %s", run.id, error)
            return
        numbers = {call.uid: -place for place, call in enumerate(calls, 1)}  # these are over
        numbers |= {call.uid: no for no, call in run.calls.items()}
        stored.play(matcher, record, calls, events, sent, numbers)
        matcher.take()

    def note(self, begun: Sequence[_Entry], rows: Sequence[EventRow], late: list[_Entry]) -> None:
        """Takes one batch of the recorder's, and adds its alerts to `late`."""
        try:
            self._note(begun, rows, late)
        except Exception:  # an alert must not cost the record
            _log.exception("some events could not be checked for alerts")

    def _note(self, begun: Sequence[_Entry], rows: Sequence[EventRow], late: list[_Entry]) -> None:
        for kind, fields in begun:
            if kind == "call_begin" and (run := self._runs.get(fields["run"])):
                self._begin(run, fields)
        for no, own in _by_run(rows).items():
            if run := self._runs.get(no):
                self._matcher(run).events(own)
        for kind, fields in late:
            self._end(kind, fields)
        alerts = []
        for no, matcher in list(self._matchers.items()):
            if run := self._runs.get(no):
                alerts += [_record(run, alert) for alert in matcher.take()]
            else:
                del self._matchers[no]
        ends = [place for place, (kind, _) in enumerate(late) if kind == "run_end"]
        at = ends[0] if ends else len(late)  # a run's records lie between its start and its end
        late[at:at] = alerts

    def _begin(self, run: LiveRun, fields: dict[str, Any]) -> None:
        matcher, no = self._matcher(run), fields["no"]
        if matcher.alerts:
            self._owners.put(no, run.no)
            matcher.began(no, fields["tool"], fields.get("pid") or 0)
            has_run = fields["decision"] != "block" or run.audit
            if has_run and fields.get("signals"):
                actor = Actor(run.no, no, fields.get("pid") or 0, 0, 0, None)
                matcher.signalled(actor, fields["started"], fields["signals"])

    def _end(self, kind: str, fields: dict[str, Any]) -> None:
        if kind == "call_end":
            no, call = self._owners.pop(fields["no"], 0), fields["no"]
        else:
            no, call = (fields["no"], 0) if kind == "run_end" else (fields["run"], fields["call"])
        if not (run := self._runs.get(no)):
            return
        actor = Actor(no, call, fields.get("pid", 0), 0, 0, fields.get("program"))
        if fields.get("signals"):
            self._matcher(run).signalled(actor, fields["ended"], fields["signals"])
        elif kind == traffic.KIND and fields["last_sent"] and not fields["inbound"]:
            place = {name: fields[name] for name in ("address", "port", "host")}
            self._matcher(run).sent(Sighting(fields["last_sent"], actor, "send", **place))

    def _matcher(self, run: LiveRun) -> AlertMatcher:
        alerts = run.policy.compiled.bound.alerts

        def locate(address: str) -> tuple[list[str], bool]:
            if not (names := run.names):
                return [], False
            return [*names.asked(address), *names.static(address)], address in names.own

        matcher = self._matchers.get(run.no)
        if not matcher:
            matcher = self._matchers[run.no] = AlertMatcher(alerts, locate, self._counted)
        elif matcher.alerts is not alerts:
            matcher.set_alerts(alerts)
        return matcher


def _by_run(rows: Sequence[EventRow]) -> dict[int, Sequence[EventRow]]:
    numbers = {row[1][0] for row in rows}
    if len(numbers) <= 1:
        return dict.fromkeys(numbers, rows)
    split: dict[int, list[EventRow]] = defaultdict(list)
    for row in rows:
        split[row[1][0]].append(row)
    return dict(split)


def _record(run: LiveRun, alert: RaisedAlert) -> _Entry:
    compiled = run.policy.compiled
    return alert_record(
        run=run.no,
        call=max(alert.call, 0),
        rule=alert.rule.name,
        severity=alert.rule.severity,
        summary=compiled.redact(alert.summary(compiled.bound.cwd)),
        key=alert.key,
        first=alert.steps[0].time,
        last=alert.steps[-1].time,
        evidence=compiled.redact(alert.evidence(compiled.bound.cwd)),
    )
