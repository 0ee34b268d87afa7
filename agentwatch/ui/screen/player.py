"""A position in a piece of history, and the board as it stood there."""

from collections.abc import Iterable

from agentwatch.analysis.loading import is_loading
from agentwatch.ui import words
from agentwatch.ui.feeds.steps import AlertStep, CallStep, EventStep, Step
from agentwatch.ui.screen.board import Board

SPEEDS = (0.25, 0.5, 1, 2, 4, 16, 64)
# Real gaps run from microseconds to hours; neither can be watched.
_SHORTEST, _LONGEST = 0.15, 1.5


class Player:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._frames: list[list[Step]] = [[]]  # each ends in a step that shows
        for step in steps:
            self._frames[-1].append(step)
            if _shows(step):
                self._frames.append([])
        if not self._frames[-1]:
            self._frames.pop()
        self._calls = {
            step.record.uid: step.record
            for frame in self._frames
            for step in frame
            if isinstance(step, CallStep)
        }
        self.board = Board()
        self.position = 0  # frames shown

    def __len__(self) -> int:
        return len(self._frames)

    @property
    def time(self) -> str | None:
        return self._frames[self.position - 1][-1].time if self.position else None

    def seek(self, position: int) -> None:
        position = min(max(position, 1), len(self))
        if position < self.position:
            self.board, self.position = Board(), 0
        for frame in self._frames[self.position : position]:
            for step in frame:
                if uid := self.board.missing_call(step):
                    if uid not in self._calls:
                        continue  # beyond the calls that were loaded
                    self.board.put_call(self._calls[uid])
                self.board.apply(step)
        self.position = position

    def pause(self) -> float:
        """Seconds before the next frame, at normal speed."""
        if self.time is None or self.position >= len(self):
            return _SHORTEST
        gap = words.seconds_between(self.time, self._frames[self.position][-1].time)
        return min(max(gap, _SHORTEST), _LONGEST)

    def next_incident(self) -> int | None:
        """The position of the next breach, block or alert, round the end if need be."""
        for distance in range(len(self)):
            place = (self.position + distance) % len(self)
            if _is_incident(self._frames[place][-1]):
                return place + 1
        return None


def _shows(step: Step) -> bool:
    return not (
        isinstance(step, EventStep) and (is_loading(step.record) or step.record.op == "exit")
    )


def _is_incident(step: Step) -> bool:
    if isinstance(step, CallStep):
        return step.kind != "call_end" and step.record.blocked
    return isinstance(step, AlertStep) or (isinstance(step, EventStep) and step.record.is_breach)
