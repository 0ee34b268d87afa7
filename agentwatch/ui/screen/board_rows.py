"""The board as a list of one-line rows, after folding and filtering."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from rich.text import Text

from agentwatch.analysis.activity import FoldedEvent, foremost
from agentwatch.records import outcomes, quoting, times
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run
from agentwatch.ui import file_lines, incident_lines, lines, words
from agentwatch.ui.screen import filters
from agentwatch.ui.screen.board import Board, BoardEntry
from agentwatch.ui.screen.filters import ACTION_KEYS

_SHOWN = 6  # allowed actions, and breaches, under a call that is not opened
_SHOWN_OUTSIDE = 2  # a framework's own housekeeping would fill the screen
_ENTRY_KEYS = [key for key in filters.KEYS if key not in ACTION_KEYS]
_TIME = len("00:00:00 ")


class Row(NamedTuple):
    key: tuple[str, object]
    entry: BoardEntry
    text: Text | None = None  # None for an action, whose text depends on the width
    action: FoldedEvent | None = None
    cwd: str | None = None
    incident: Incident | None = None

    def render(self, width: int) -> Text:
        if self.action is None:
            return self.text.copy() if self.text else Text()
        indent = _TIME - 2 + 2 * self.entry.depth
        line = lines.action_line(self.action.event, self.action.count, self.cwd, width - indent)
        return Text.assemble(" " * indent, line)

    def matches(self, wanted: str) -> bool:
        if self.action:
            text = lines.action_line(self.action.event, 1, None).plain
        else:
            text = self.text.plain if self.text else ""
            if self.key[1] == "head" and self.entry.call:
                text += words.caller(self.entry.call) + quoting.arguments(self.entry.call.args)
        return wanted.casefold() in text.casefold()


@dataclass
class View:
    """The operator's choices."""

    filter: str = ""
    search: str = ""
    incidents_only: bool = False
    loading: bool = False
    opened: set[str] = field(default_factory=set)
    _cache: dict[BoardEntry, tuple[object, list[Row]]] = field(default_factory=dict)

    def rows(self, board: Board) -> list[Row]:
        rows: list[Row] = []
        cache, self._cache = self._cache, {}
        heading: object = None
        for entry in board.entries.values():
            if self.incidents_only and not (entry.incident or entry.waiting):
                continue
            run = board.runs.get(entry.run or "")
            state = (
                entry.version,
                run and (run.id, run.audit),
                self.filter,
                self.search,
                self.loading,
                entry.key in self.opened,
            )
            known = cache.get(entry)
            if known is None or known[0] != state:
                known = (state, self._of_entry(entry, run))
            self._cache[entry] = known
            if heading != (entry.run,) and (
                known[1] or (entry.key == entry.run and not self.filter)
            ):
                heading = (entry.run,)
                title = lines.run_line(run) if run else Text(_no_run(entry), "bold")
                rows.append(Row((entry.key, "run"), entry, title))
            rows += known[1]
        # Last, where the screen follows, and under any filter: a task stands still for each.
        for entry in board.asked:
            run = board.runs.get(entry.run or "")
            rows.append(Row((entry.key, "head"), entry, _head(entry, run)))
        return rows

    def _of_entry(self, entry: BoardEntry, run: Run | None) -> list[Row]:
        activity = entry.activity
        cwd = run.cwd if run else None
        allowed = activity.allowed()
        if self.loading:
            allowed = sorted([*allowed, *activity.loading], key=lambda one: one.event.seq)
        wanted, breaches = filters.parse(self.filter), list(activity.breaches)
        if wanted.terms and not wanted.fits(_facts(entry, run), _ENTRY_KEYS):
            return []
        if wanted.is_on_actions:
            allowed, breaches = (
                [one for one in some if wanted.fits(filters.of_event(one.event), ACTION_KEYS)]
                for some in (allowed, breaches)
            )
            if wanted.needs_action and not (allowed or breaches):
                return []
        if not (entry.call or allowed or entry.incident or entry.changed or entry.undos):
            return []
        head = [Row((entry.key, "head"), entry, _head(entry, run)), *_notes(entry, run)]
        kinds = [
            [Row((entry.key, one.event.seq), entry, None, one, cwd) for one in actions]
            for actions in (allowed, breaches)
        ]
        alerts = list(_alerts(entry))
        if wanted.text:
            named = run and wanted.is_in(words.run_title(run))
            rows = (*head, *kinds[0], *kinds[1], *alerts)
            if not named and not any(row.matches(wanted.text) for row in rows):
                return []
        first = [
            *foremost(allowed, _SHOWN if entry.call else _SHOWN_OUTSIDE),
            *foremost(breaches, _SHOWN),
        ]
        seqs = {action.event.seq for action in first}
        shown = [
            row
            for kind in kinds
            for row in kind
            if row.key[1] in seqs
            or entry.key in self.opened
            or any(text and row.matches(text) for text in (self.search, wanted.text))
        ]
        shown.sort(key=lambda row: row.action.event.seq if row.action else 0)
        hidden = len(kinds[0]) + len(kinds[1]) - len(shown)
        return [*head, *shown, *self._folded(entry, hidden), *alerts, *_changes(entry)]

    def _folded(self, entry: BoardEntry, hidden: int) -> Iterator[Row]:
        activity = entry.activity
        omitted = entry.unloaded + activity.omitted
        if self.loading:
            omitted += activity.loading.omitted
        parts = [
            f"{hidden:,} more (o)" if hidden else "",
            f"{omitted:,}+ more in `agentwatch events`" if omitted else "",
        ]
        if any(parts):
            yield Row((entry.key, "folded"), entry, _under(entry, ", ".join(filter(None, parts))))


def _facts(entry: BoardEntry, run: Run | None) -> filters.Facts:
    breaches = entry.activity.breaches.total
    state = outcomes.call_state(entry.call, run, breaches) if entry.call else breaches and "breach"
    states = [state or None, "alert" if entry.alerts else None]
    return filters.of_call(entry.call, run) | {"state": states}


def _no_run(entry: BoardEntry) -> str:
    return f"run {entry.run}" if entry.run else "at the gateway, in no run"


def _head(entry: BoardEntry, run: Run | None) -> Text:
    breaches = entry.activity.breaches.total
    line = Text.assemble((times.clock(entry.time) + " ", lines.QUIET), "  " * entry.depth)
    if entry.call:
        line.append_text(lines.call_line(entry.call, run, breaches))
    elif entry.asked:
        line.append_text(lines.waiting_line(entry.asked, run.cwd if run else None))
    else:
        line.append_text(lines.badge("BREACH" if breaches else ""))
        line.append(" " + words.OUTSIDE, "italic")
    if loads := entry.activity.loading.total:
        line.append(f"  +{loads:,} loading", lines.QUIET)
    return line


def _notes(entry: BoardEntry, run: Run | None) -> Iterator[Row]:
    call = entry.call
    if call is None:
        return
    if call.pending or call.decision in ("block", "constrain") or call.approver:
        yield Row(
            (entry.key, "decision"),
            entry,
            _under(entry, outcomes.decision(call, run), lines.WARNING),
        )
    for place, signal in enumerate(call.signals[:_SHOWN]):
        text = _under(entry, "signal  " + words.signal_text(signal), "magenta")
        yield Row((entry.key, f"signal {place}"), entry, text)


def _alerts(entry: BoardEntry) -> Iterator[Row]:
    for alert in islice(entry.alerts.values(), _SHOWN):
        text = _under(entry, f"ALERT   {incident_lines.alert(alert)}", lines.BREACH)
        yield Row((entry.key, alert.id), entry, text, incident=alert)


def _changes(entry: BoardEntry) -> Iterator[Row]:
    if entry.changed:
        text = f"changed {outcomes.changed(entry.changed)}  (d, u)"
        yield Row((entry.key, "changed"), entry, _under(entry, text, "cyan"))
    for place, undo in enumerate(entry.undos):
        text = file_lines.undo_text(undo)
        yield Row((entry.key, f"undo {place}"), entry, _under(entry, text, lines.WARNING))


def _under(entry: BoardEntry, text: str, style: str = lines.QUIET) -> Text:
    return Text.assemble(" " * (_TIME + 2 * entry.depth), (text, style))
