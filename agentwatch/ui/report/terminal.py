"""The report as text."""

import itertools
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agentwatch.analysis.activity import FoldedEvent, foremost
from agentwatch.analysis.changed_files import BRIEF, FULL
from agentwatch.analysis.custody import CustodyChain
from agentwatch.analysis.sections import ReportedGrant, Section
from agentwatch.analysis.survey import Survey
from agentwatch.records import outcomes, quoting, times
from agentwatch.records.incident import Incident
from agentwatch.ui import file_lines, incident_lines, lines, words
from agentwatch.ui.report import phrases

Rows = Iterable[tuple[str, Text]]

SHOWN = 12  # actions under one label, unless all are asked for
_LABEL = 11  # the width of the column of labels
_BULLET = 2  # the indent of rows that have no label
_GAPS = ("unasked", "outlived", "signal", "model")  # labels for where action and intent differ


def show(console: Console, survey: Survey, limit: int | None) -> None:
    cwd = survey.cwd
    if survey.run:
        _line(console, lines.run_line(survey.run))
        _line(console, Text(phrases.setting(survey.run), lines.QUIET))
    if incidents := survey.incidents():
        rows: Rows = [*map(_incident, incidents[:limit])]
        if limit and incidents[limit:]:
            rows = [*rows, ("", Text(f"and {len(incidents) - limit:,} more (--all)", lines.QUIET))]
        _block(console, Text("Incidents", "bold"), rows, _BULLET)
    for section in survey.sections(diffs=BRIEF if limit else FULL):
        _block(console, _heading(section), section_rows(section, cwd, limit))
    if undos := survey.undos():
        told = (("", Text(f"{one.id}  {file_lines.undo_text(one)}")) for one in undos)
        _block(console, Text("Undos", "bold"), told, _BULLET)
    if actions := survey.actions():
        told = (("", Text(incident_lines.action(one))) for one in actions)
        _block(console, Text("What operators did", "bold"), told, _BULLET)
    for chain in survey.chains():
        show_chain(console, chain, cwd)
    if unused := survey.unused():
        rows = (("", _unused(grant, cwd)) for grant in unused)
        _block(console, Text("Grants never used", "bold"), rows, _BULLET)
    rows = (("", Text(text, lines.QUIET)) for text in survey.limits())
    _block(console, Text("What this record cannot show", "bold"), rows, _BULLET)
    console.print()
    _line(console, Text(survey.verdict(), lines.BREACH if survey.totals.breaches else "bold"))


def show_chain(
    console: Console, chain: CustodyChain, cwd: str | None, *, dated: bool = False
) -> None:
    def rows() -> Iterator[tuple[str, Text]]:
        actor: object = None
        for step in chain.steps:
            event = step.event
            if actor != (event.run, event.call_uid):
                actor = (event.run, event.call_uid)
                where = f"  run {event.run}, {times.date(event.time)}" if dated else ""
                who = Text.assemble((phrases.actor(event), "bold"), (where, lines.QUIET))
                yield times.clock(event.time), who
            line = lines.action_line(event, event.count, cwd)
            if copied := phrases.sources(step, cwd):
                line.append("  " + copied, lines.WARNING)
            yield "", line
        if chain.cut:
            yield (
                "",
                Text("the chain is longer than this; ask about one of its files", lines.WARNING),
            )

    _block(console, Text(f"Custody of {quoting.path(chain.path, cwd)}", "bold"), rows())


def section_rows(section: Section, cwd: str | None, limit: int | None = None) -> Rows:
    call, activity = section.call, section.activity
    if call:
        yield "asked", Text(quoting.arguments(call.args) or "no arguments")
        if (asked := section.model_asked) is not None:
            yield "model", Text("asked for " + quoting.arguments(asked), lines.WARNING)
        if decision := section.decision:
            yield "decision", Text(decision, lines.WARNING)
    if section.granted or section.bases:
        granted = Text(", ".join(map(phrases.grant, section.granted)))
        bases = ", ".join(section.bases)
        yield (
            "granted",
            granted.append(f" + {bases}" if section.granted and bases else bases, lines.QUIET),
        )
    if not (section.did or section.unmentioned or activity.breaches):
        yield "did", Text("only loading" if activity.loading else "nothing on record", lines.QUIET)
    yield from _actions("did", section.did, cwd, limit)
    yield from _actions("unasked", section.unmentioned, cwd, limit)
    yield from _actions("BREACH", list(activity.breaches), cwd, None)
    yield from _labelled("ALERT", map(incident_lines.alert, section.alerts))
    yield from file_lines.rows(section.files, cwd, "--all" if limit else "`agentwatch diff`")
    if call:
        for label, told in itertools.groupby(words.told(call), lambda pair: pair[0]):
            yield label, Text("\n".join(line for _, line in told))
        yield from _labelled("outlived", (phrases.outlived(p, call) for p in section.outlived))
    yield from _labelled("signal", (f"{words.signal_text(s)} (heuristic)" for s in section.signals))
    if call:
        if section.unused:
            yield "unused", Text(", ".join(map(phrases.grant, section.unused)), lines.QUIET)
        if call.labels:
            yield "labels", Text(words.labels(call), "magenta")
        if call.complete is False:
            yield "LOST", Text("some of this call's events may be missing", lines.BREACH)
    if activity.loading.total:
        yield "folded", Text(outcomes.counted(activity.loading.total, "loading event"), lines.QUIET)


def grid(rows: Rows, indent: int = _LABEL) -> Table:
    table = Table.grid()
    table.add_column(width=indent, no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in rows:
        style = lines.BREACH if label.isupper() else lines.QUIET
        table.add_row(Text("  " + label, lines.WARNING if label in _GAPS else style), text)
    return table


def _incident(incident: Incident) -> tuple[str, Text]:
    style = "" if incident.state == "open" else lines.QUIET
    return "", Text(incident_lines.headline(incident), style)


def _heading(section: Section) -> Text:
    call, breaches = section.call, section.activity.breaches.total
    if call is None:
        badge = lines.badge("BREACH").append(" ") if breaches else Text()
        return badge.append(words.OUTSIDE.capitalize(), "bold")
    return Text.assemble(
        lines.badge(section.state),
        (f" {words.caller(call)}", "bold"),
        (f"  {phrases.span(call)}", lines.QUIET),
    )


def _actions(label: str, actions: list[FoldedEvent], cwd: str | None, limit: int | None) -> Rows:
    for place, action in enumerate(foremost(actions, limit or len(actions))):
        line = lines.action_line(action.event, action.count, cwd)[2:]
        yield label if place == 0 or label.isupper() else "", line
    if limit is not None and len(actions) > limit:
        yield "", Text(f"and {len(actions) - limit:,} more (--all)", lines.QUIET)


def _labelled(label: str, texts: Iterable[str]) -> Rows:
    return ((label, Text(text)) for text in texts)


def _unused(grant: ReportedGrant, cwd: str | None) -> Text:
    where = f"  {quoting.clipped(grant.scope)}, {words.rule(grant.rule, cwd)}"
    return Text.assemble(phrases.grant(grant), (where, lines.QUIET))


def _line(console: Console, text: Text) -> None:
    console.print(text, soft_wrap=True)


def _block(console: Console, heading: Text, rows: Rows, indent: int = _LABEL) -> None:
    """A pipe gets whole lines, for grep. A terminal gets them wrapped within their column."""
    if console.is_terminal:
        console.print(Text("\n").append_text(heading))
        console.print(grid(rows, indent))
    else:
        body = "".join(f"{'  ' + label:<{indent}}{text.plain}\n" for label, text in rows)
        console.file.write(f"\n{heading.plain}\n{body}")
