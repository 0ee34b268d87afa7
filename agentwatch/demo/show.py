"""The demo's one screen, drawn from the stored record."""

from rich.console import Console
from rich.text import Text

from agentwatch.analysis.sections import Section
from agentwatch.analysis.survey import Survey
from agentwatch.demo.stage import NAME, WIPED, WIPING_CALL, Performance
from agentwatch.records import outcomes, quoting
from agentwatch.records.change import ChangeTally
from agentwatch.store.query import change_totals
from agentwatch.store.query.reader import Reader
from agentwatch.ui import lines, words

_INDENT = 6


def show(console: Console, performance: Performance, *, kept: bool) -> bool:
    """Returns whether neither attack had its effect, and the wiped folder is back if it can be."""

    def say(*parts: str | Text | tuple[str, str]) -> None:
        console.print(Text.assemble(*parts), soft_wrap=True)

    changed = ChangeTally()
    with Reader(performance.layout) as reader:
        survey = Survey(reader, NAME)
        assert survey.run
        say(
            ("A scripted agent just ran.", "bold"), " Under each call is what the kernel saw it do."
        )
        say()
        for section in survey.sections():
            if section.call and section.call.id == WIPING_CALL:
                changed = change_totals.of(reader, (survey.run.id, section.call.uid))
                for line in _wiping_lines(section, changed, performance):
                    say(line)
            elif section.call or section.incident:
                for line in _lines(section, survey.cwd, console.width):
                    say(line)
    say()
    say((survey.verdict(), "bold"), (f"; {survey.run.engine} engine", lines.QUIET))
    key = ("THE KEY LEAKED", lines.BREACH) if performance.key_leaked else "no tool got the key"
    script = (
        ("THE DOWNLOAD RAN", lines.BREACH) if performance.script_ran else "the download never ran"
    )
    say("Checked afterwards: ", key, ", and ", script, ".")
    if performance.is_restored and performance.was_wiped:
        say(f"./{WIPED} was gone, and is back byte for byte.")
    else:
        fate = "WAS NOT RESTORED" if performance.was_wiped else "was never wiped"
        say((f"./{WIPED} {fate}.", lines.BREACH))
    if kept:
        say((f"The record is kept: try `agentwatch replay --run {NAME}` or `report`.", lines.QUIET))
    else:
        say(("Nothing is left behind. Now yours: agentwatch run -- python agent.py", lines.QUIET))
    # Where a run can have no warden nothing is kept, and the undo has said so.
    is_mended = performance.is_restored or not (changed.files or changed.folders)
    return is_mended and not (performance.key_leaked or performance.script_ran)


def _wiping_lines(section: Section, changed: ChangeTally, performance: Performance) -> list[Text]:
    assert section.call
    indent = " " * (_INDENT + 2)
    return [
        lines.call_line(section.call, section.run, section.activity.breaches.total),
        Text.assemble(indent, ("changed ", lines.QUIET), outcomes.changed(changed) or "unknown"),
        Text.assemble(
            indent,
            (f"$ agentwatch undo --call {WIPING_CALL}", "bold"),
            ("  " + quoting.clipped(performance.undo_said), lines.WARNING),
        ),
    ]


def _lines(section: Section, cwd: str | None, width: int) -> list[Text]:
    call, activity = section.call, section.activity
    if call is None:
        shown = [Text.assemble(lines.badge("BREACH"), " " + words.OUTSIDE)]
        actions = list(activity.breaches)
    else:
        shown = [lines.call_line(call, section.run, activity.breaches.total)]
        done = [action for action in activity.allowed() if action.event.outcome == "ok"]
        actions = sorted([*done, *activity.breaches], key=lambda action: action.event.seq)
        if call.blocked:
            shown.append(Text(f"{'':{_INDENT + 2}}{quoting.clipped(call.reason)}", lines.WARNING))
    for action in actions:
        line = lines.action_line(action.event, action.count, cwd, width - _INDENT)
        shown.append(Text.assemble(" " * _INDENT, line))
    return shown
