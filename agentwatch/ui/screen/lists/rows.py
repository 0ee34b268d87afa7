"""The lists of runs, incidents and approvals, one line to a row."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from agentwatch.records import outcomes, quoting, times
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run
from agentwatch.ui import lines, words
from agentwatch.ui.feeds.overview import Overview
from agentwatch.ui.screen import filters
from agentwatch.ui.screen.board import BoardEntry
from agentwatch.ui.screen.board_rows import Row
from agentwatch.ui.screen.filters import RowFilter

_LONGEST_RUN = 16
_SEVERITY_STYLES = {"high": "red", "medium": "yellow", "low": "cyan"}
_STATE_WORDS = {"open": "OPEN", "acknowledged": "acked"}


def of_runs(overview: Overview, wanted: RowFilter) -> Iterator[Row]:
    """Those that are alive come first, and otherwise the newest."""
    unhandled = Counter(each.run for each in overview.open)
    for run in sorted(overview.runs.values(), key=lambda r: (not r.ended, r.started), reverse=True):
        state = outcomes.run_state(run)
        line = Text.assemble(
            (_when(run.started), lines.QUIET),
            (f"{state:<8}", "" if run.ended else "cyan"),
            (f"  {words.run_title(run)}", "bold"),
            (f"  {unhandled[run.id]} OPEN" if unhandled[run.id] else "", lines.BREACH),
            ("  AUDIT" if run.audit else "", lines.WARNING),
            (f"  {outcomes.loss(run).upper()}".rstrip(), lines.BREACH),
            (f"  {quoting.name(run.user)}: {quoting.command(run.command)}", lines.QUIET),
        )
        facts = filters.of_run(run) | {"state": [state.split()[0], run.ended and "ended"]}
        if wanted.fits(facts) and wanted.is_in(line.plain):
            yield Row((run.id, "run"), BoardEntry(run.id, run.id, run.started), line)


def of_incidents(overview: Overview, wanted: RowFilter) -> Iterator[Row]:
    """Each takes two lines, as a summary needs most of one."""
    for incident in overview.incidents:
        run = overview.runs.get(incident.run or "")
        entry = BoardEntry(incident.call_uid or incident.id, incident.run, incident.time)
        about = [_when(incident.time).strip(), _run_name(run), outcomes.repetition(incident)]
        for note in incident.notes[-1:]:
            about.append(quoting.clipped(": ".join(filter(None, (note["user"], note["why"])))))
        head = _standing(incident).append("  " + "  ".join(filter(None, about)), lines.QUIET)
        style = "" if incident.state == "open" else lines.QUIET
        what = Text.assemble(" " * 8, (_summary(incident, run), style))
        facts: filters.Facts = {
            **filters.of_party(incident, run),
            "tool": [incident.tool],
            "call": [incident.call, incident.call_uid],
            "state": [incident.state, _STATE_WORDS.get(incident.state)],
            "severity": [incident.severity],
        }
        if wanted.fits(facts) and wanted.is_in(head.plain + what.plain):
            yield Row((incident.id, "head"), entry, head, incident=incident)
            yield Row((incident.id, "more"), entry, what, incident=incident)


def of_waiting(waiting: list[BoardEntry], runs: dict[str, Run], wanted: RowFilter) -> Iterator[Row]:
    for entry in waiting:
        run = runs.get(entry.run or "")
        line = Text.assemble((_when(entry.time), lines.QUIET), waiting_line(entry, run))
        facts = filters.of_call(entry.call, run) | {"state": ["waiting"]}
        if asked := entry.asked:
            facts |= {"tool": [asked.tool], "call": [asked.call], "op": [asked.op]}
            facts |= {"path": [asked.path, asked.new_path], "program": [asked.program]}
        if wanted.fits(facts) and wanted.is_in(line.plain):
            yield Row((entry.key, "head"), entry, line)


def waiting_line(entry: BoardEntry, run: Run | None) -> Text:
    if entry.call:
        line = lines.call_line(entry.call, run, 0)
    else:
        assert entry.asked
        line = lines.waiting_line(entry.asked, run.cwd if run else None)
    return line.append("  " + _run_name(run), lines.QUIET)


def incident_line(incident: Incident, run: Run | None) -> Text:
    """All in one line."""
    repeats = f" ({incident.repeats + 1:,} times)" if incident.repeats else ""
    return _standing(incident).append(repeats + "  " + _summary(incident, run))


def _summary(incident: Incident, run: Run | None) -> str:
    """With paths from the run's folder, so that their ends fit on the line."""
    within = f" {run.cwd}/" if run else " ./"
    return quoting.clipped(incident.summary.replace(within, " ./"))


def _standing(incident: Incident) -> Text:
    colour = _SEVERITY_STYLES.get(incident.severity, "")
    word = quoting.name(_STATE_WORDS.get(incident.state, incident.state))
    return Text.assemble(
        (f"{word:<7}", f"bold reverse {colour}" if incident.state == "open" else lines.QUIET),
        (f" {quoting.name(incident.id)} ", "bold"),
        (quoting.name(incident.severity), colour),
    )


def _run_name(run: Run | None) -> str:
    return f"run {quoting.clipped(run.name or run.id, _LONGEST_RUN)}" if run else ""


def _when(moment: str) -> str:
    return f"{times.date(moment)[len('2026-') :]} {times.clock(moment)}  "
