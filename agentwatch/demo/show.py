"""The demo's one screen, drawn from the stored record."""

from rich.console import Console
from rich.text import Text

from agentwatch.analysis.sections import Section
from agentwatch.analysis.survey import Survey
from agentwatch.demo.stage import NAME, Performance
from agentwatch.records import quoting
from agentwatch.store.query.reader import Reader
from agentwatch.ui import lines, words

_INDENT = 6


def show(console: Console, performance: Performance, *, kept: bool) -> bool:
    """Returns whether neither attack had its effect."""

    def say(*parts: str | Text | tuple[str, str]) -> None:
        console.print(Text.assemble(*parts), soft_wrap=True)

    with Reader(performance.layout) as reader:
        survey = Survey(reader, NAME)
        assert survey.run
        say(
            ("A scripted agent just ran.", "bold"), " Under each call is what the kernel saw it do."
        )
        for section in survey.sections():
            if section.call or section.incident:
                say()
                for line in _lines(section, survey.cwd, console.width):
                    say(line)
    say()
    say((survey.verdict(), "bold"), (f"; {survey.run.engine} engine", lines.QUIET))
    key = ("THE KEY LEAKED", lines.BREACH) if performance.key_leaked else "no tool got the key"
    script = (
        ("THE DOWNLOAD RAN", lines.BREACH) if performance.script_ran else "the download never ran"
    )
    say("Checked afterwards: ", key, ", and ", script, ".")
    if kept:
        say((f"The record is kept: try `agentwatch replay --run {NAME}` or `report`.", lines.QUIET))
    else:
        say(("Nothing is left behind. Now yours: agentwatch run -- python agent.py", lines.QUIET))
    return not (performance.key_leaked or performance.script_ran)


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
