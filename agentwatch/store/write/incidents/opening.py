"""Opens incidents, and tells a repeat from news.

Each distinct cause of an incident leaves one step. If an incident that is not closed has had that
cause in the same agent, this one joins its group. Any other cause is news: the incident is open,
and leads a group of its own, whatever it was before.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agentwatch.records import summary, times, values
from agentwatch.records.incident import SEVERITIES, Severity
from agentwatch.store import rows, schema
from agentwatch.store.chain import Chain
from agentwatch.store.write.event_row import EventRow
from agentwatch.store.write.incidents import causes, steps
from agentwatch.store.write.incidents.steps import ANY_AGENT, IncidentStep
from agentwatch.store.write.packing import Span

MAX_CAUSES = 64  # of one incident, and alerts of one rule in one call. The rest count as one.
_QUIET = 24 * 3600 * times.SECOND  # after this long without a repeat, the next is news again


def alert_record(
    *,
    run: int,
    call: int,
    rule: str,
    severity: Severity,
    summary: str,
    key: str | None = None,
    first: int | None = None,
    last: int | None = None,
    evidence: Sequence[Mapping[str, Any]] = (),
) -> tuple[str, dict[str, Any]]:
    """An alert, for `Journal.add(*record)` or for the end of the `late` records of `append`.

    `run` and `call` are the daemon's numbers, with 0 for no call. `summary` is one masked line
    that says what happened, without the tool's or the rule's name. Alerts of one rule and tool
    with equal `key` (by default the summary) are repeats. `first` and `last` are the times of the
    first and the last event that matched, exactly as their rows have them.
    """
    assert severity in SEVERITIES
    when = time.time_ns() if last is None else last
    return "alert", {
        "run": run,
        "call": call,
        "alert": rule,
        "severity": severity,
        "summary": summary,
        "key": summary if key is None else key,
        "first": when if first is None else first,
        "time": when,
        "evidence": list(evidence),
    }


class _Occasion(NamedTuple):
    """The first fields of a step."""

    incident: str
    run: int
    call: int
    time: int


class Incidents:
    """Its methods are called inside `chain.extending()`."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self._db = chain, chain.db

    def block(
        self, run: int, call: int, when: int, reason: str | None, approver: str | None
    ) -> None:
        occasion = self._open(run, call, when)
        if approver:
            self._answered(occasion, None, approver)
        else:
            self._meet(occasion, {causes.of_block(self._tool(call), reason): None})

    def breaches(self, spans: Sequence[Span], events: Sequence[EventRow]) -> None:
        """Takes one batch of events, with the spans under which it was just stored."""
        start = min(span.first for span in spans)
        for span in spans:
            if span.first_breach is None or span.last_breach is None:
                continue
            occasion = self._open(span.run, span.call, span.breach_time)
            tool = self._tool(span.call)
            found: dict[str, int | None] = {}
            for seq in range(span.first_breach, span.last_breach + 1):
                event = events[seq - start]
                owner = (event.actor.run or 0, event.actor.call or 0)
                if event.kind.verdict != "breach" or owner != (span.run, span.call):
                    continue
                if approver := (event.extra or {}).get("approver"):
                    self._answered(occasion, seq, approver)
                elif len(found) <= MAX_CAUSES:
                    found.setdefault(causes.of_breach(tool, event), seq)
            self._meet(occasion, found)

    def alert(self, given: Mapping[str, Any]) -> None:
        """Takes the fields from `alert_record`."""
        fields = dict(given)
        run, call, rule = fields["run"], fields["call"], fields["alert"]
        cause = causes.of_alert(self._tool(call), rule, fields["severity"], fields.pop("key"))
        sql = "SELECT no FROM alert_rows WHERE run = ? AND call = ? AND alert = ?"
        earlier = self._db.execute(sql, (run, call, values.clean(rule))).fetchall()
        unclosed = [
            name
            for (no,) in earlier
            if (step := steps.newest(self._db, name := summary.alert_id(no)))
            and step.state != "closed"
            and fields["time"] - step.time < _QUIET
        ]
        if len(unclosed) >= MAX_CAUSES or any(
            cause in steps.causes_of(self._db, name) for name in unclosed
        ):
            return
        no = self._chain.state["last_alert"] = self._chain.state.get("last_alert", 0) + 1
        last = self._seq_at(run, fields["time"]) or self._chain.seq + 1
        first = self._seq_at(run, fields.pop("first")) or last
        fields.update(no=no, first_seq=min(first, last), last_seq=last)
        columns = schema.newest().tables["alert_rows"].columns
        self._chain.add("alert_rows", rows.from_fields(columns, fields))
        self._meet(_Occasion(summary.alert_id(no), run, call, fields["time"]), {cause: None})

    def _open(self, run: int, call: int, when: int) -> _Occasion:
        known = "SELECT 1 FROM incident_rows WHERE call = ? AND run = ?"
        if not self._db.execute(known, (call, run)).fetchone():
            self._chain.add("incident_rows", (run, call, int(when)))
        return _Occasion(summary.incident_id(run, call), run, call, int(when))

    def _answered(self, occasion: _Occasion, event: int | None, approver: str) -> None:
        """A person said no, so it needs nobody else's attention."""
        own = steps.newest(self._db, occasion.incident)
        state, lead = (own.state, own.lead) if own else ("closed", occasion.incident)
        user = values.clean(str(approver))
        if not own or own.step != "answered" or own.user != user:
            step = IncidentStep(*occasion, "answered", state, lead, event=event, user=user)
            step.store(self._chain)

    def _meet(self, occasion: _Occasion, found: Mapping[str, int | None]) -> None:
        """`found` has each cause, with the seq of its first breach."""
        name, agent = occasion.incident, self._agent(occasion.run)
        own, known = steps.newest(self._db, name), steps.causes_of(self._db, name)
        for cause, event in found.items():
            if cause not in known and len(known) >= MAX_CAUSES:
                cause = causes.digest("too many", name)
            if own and own.state != "closed" and cause in known:
                continue
            earlier = self._earlier(cause, agent, occasion.time)
            if earlier and earlier.state == "muted" and own and cause in known:
                continue
            own = _next_step(occasion, own, earlier)._replace(cause=cause, event=event)
            own._replace(agent=ANY_AGENT if own.state == "muted" else agent).store(self._chain)
            known.add(cause)

    def _earlier(self, cause: str, agent: str, now: int) -> IncidentStep | None:
        """The newest step of the incident that this cause would repeat."""
        where = "cause = ? AND agent = ? ORDER BY seq DESC LIMIT 1"
        for step in steps.select(self._db, where, cause, ANY_AGENT):
            latest = steps.newest(self._db, step.incident)
            if latest and latest.state == "muted":
                return latest
        for step in steps.select(self._db, where, cause, agent):
            latest = steps.newest(self._db, step.incident)
            if latest and latest.state in ("open", "acknowledged") and now - step.time < _QUIET:
                return latest
        return None

    def _tool(self, call: int) -> str | None:
        found = self._db.execute("SELECT tool FROM call_begins WHERE no = ?", (call,)).fetchall()
        return found[0][0] if found else None

    def _agent(self, run: int) -> str:
        """Runs are of one agent if they have one name, or no name and one command and folder."""
        sql = "SELECT user, coalesce(name, command || cwd) FROM run_starts WHERE no = ?"
        return causes.digest(self._db.execute(sql, (run,)).fetchall())

    def _seq_at(self, run: int, when: int) -> int | None:
        found = self._db.execute(
            "SELECT e.seq FROM spans s CROSS JOIN event_rows e ON e.seq BETWEEN s.first AND s.last"
            " WHERE s.run = ?1 AND ?2 BETWEEN s.earliest AND s.latest AND e.time = ?2"
            " AND (SELECT run FROM actors WHERE seq = e.actor) = ?1 ORDER BY s.batch DESC LIMIT 1",
            (run, when),
        ).fetchall()
        return found[0][0] if found else None


def _next_step(
    occasion: _Occasion, own: IncidentStep | None, earlier: IncidentStep | None
) -> IncidentStep:
    """The step for one more cause. A mute covers only its own causes, and so hides no other."""
    news = IncidentStep(*occasion, "opened", "open", occasion.incident)
    if earlier is None:
        return news
    joined = IncidentStep(*occasion, "repeated", earlier.state, earlier.lead)
    if own is None:
        return joined
    kept = IncidentStep(*occasion, "repeated", own.state, own.lead)
    is_seen_to = own.state == "open" or (own.state, own.lead) == (earlier.state, earlier.lead)
    if is_seen_to or earlier.state == "muted":
        return kept
    return news if own.lead == occasion.incident else joined
