"""The report as one HTML file that runs no script and fetches nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

import jinja2

from agentwatch.analysis import first_uses
from agentwatch.analysis.activity import Process
from agentwatch.analysis.changed_files import AMPLE
from agentwatch.analysis.sections import Section
from agentwatch.analysis.survey import Survey
from agentwatch.records import outcomes, quoting, times
from agentwatch.records.run import Run
from agentwatch.ui import file_lines, incident_lines, words
from agentwatch.ui.report import phrases

MAX_CALLS = 500  # without an incident, and as many again with one
_LISTED = 100  # actions of each kind in one call
_MAX_PROCESSES = 2000
_MAX_DEPTH = 20
_SHORTEST_AXIS = 1e-6  # seconds


@dataclass
class Branch:
    """A line of the process tree."""

    process: Process
    section: Section
    depth: int = 0


class Axis:
    """Places times across the width of the timeline."""

    def __init__(self, moments: list[str]) -> None:
        self.start, self.end = min(moments), max(moments)
        self._length = max(words.seconds_between(self.start, self.end), _SHORTEST_AXIS)

    def percent(self, time: str | None) -> float:
        return round(100 * words.seconds_between(self.start, time or self.end) / self._length, 2)


def render(survey: Survey) -> str:
    kept: list[Section] = []
    room = {True: MAX_CALLS, False: MAX_CALLS}
    for section in survey.sections(_LISTED, AMPLE):
        room[section.incident] -= section.call is not None
        if room[section.incident] >= 0 or section.call is None:
            kept.append(section)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("agentwatch.ui.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    tree = _tree(kept)
    return environment.get_template("page.html").render(
        survey=survey,
        run=survey.run,
        cwd=survey.cwd,
        sections=kept,
        left_out=survey.totals.calls - sum(section.call is not None for section in kept),
        chains=survey.chains(),
        axis=Axis(list(_times(kept, survey.run))),
        tree=tree[:_MAX_PROCESSES],
        tree_left_out=max(len(tree) - _MAX_PROCESSES, 0),
        anchor=lambda section: f"s{section.call.begin_seq if section.call else 0}",
        outcomes=outcomes,
        quoting=quoting,
        times=times,
        words=words,
        file_lines=file_lines,
        incident_lines=incident_lines,
        phrases=phrases,
        first_use=first_uses.note,
    )


def _times(sections: list[Section], run: Run | None) -> Iterator[str]:
    """The calls set the scale: start-up would squeeze them into a corner."""
    for section in sections:
        if section.call:
            yield section.call.started
            yield section.call.ended or section.call.started
        yield from (action.event.time for action in section.activity.breaches)
    if run and not any(section.call for section in sections):
        yield from filter(None, (run.started, run.ended))


def _tree(sections: list[Section]) -> list[Branch]:
    branches: dict[int, Branch] = {}
    # The orchestrator acts in many calls but belongs to none, so "outside" is taken first.
    for section in sorted(sections, key=lambda section: section.call is not None):
        for pid, process in section.activity.processes.items():
            branches.setdefault(pid, Branch(process, section))
    children: dict[int | None, list[Branch]] = {}
    for branch in sorted(branches.values(), key=lambda branch: -branch.process.first.seq):
        parent = branch.process.ppid
        children.setdefault(parent if parent in branches else None, []).append(branch)
    ordered: list[Branch] = []
    while children:  # reused pids can make a loop, which has no root
        stack = children.pop(None if None in children else next(iter(children)))
        while stack:
            branch = stack.pop()
            ordered.append(branch)
            for child in children.pop(branch.process.pid, ()):
                child.depth = min(branch.depth + 1, _MAX_DEPTH)
                stack.append(child)
    return ordered
