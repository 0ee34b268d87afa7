"""What the daemon remembers of a run's agent between one report and the next."""

import collections
import json
from dataclasses import dataclass, field
from typing import NamedTuple

from agentwatch.agents.base import HookEvent, Reach
from agentwatch.core.wire import Message
from agentwatch.daemon.state.live import LiveCall

_REMEMBERED = 1024  # commands


class InferredCall(NamedTuple):
    event: HookEvent
    call: LiveCall
    reach: Reach  # resolved
    answer: Message


def identity(event: HookEvent) -> str:
    """Gemini CLI gives its hooks no id."""
    return event.id or json.dumps([event.thread, event.tool, event.args], sort_keys=True)


@dataclass
class Conversation:
    """Of the agents that run outside calls, or of those in one call."""

    # A daemon that has adopted the run knows nothing of the tools that were under way.
    is_whole: bool = False
    announced: list[HookEvent] = field(default_factory=list)  # commands that have yet to start
    backgrounded: list[HookEvent] = field(default_factory=list)  # and are reported as under way
    inferred: list[InferredCall] = field(default_factory=list)
    gated: collections.deque[int] = field(default_factory=lambda: collections.deque(maxlen=4096))
    roles: dict[str, str] = field(default_factory=dict)  # by id, from `agentwatch hook --role`
    session: str | None = None  # of the last call, for a command that no hook has announced

    def announce(self, event: HookEvent) -> None:
        self.announced = [*self.announced[-_REMEMBERED:], event]

    def take_command(self, command: str, call_id: str | None) -> HookEvent | None:
        """The report of a command that starts now.

        Those that the agent has refused stay until the turn ends, so the latest fits best. With no
        id and another text, a hook of the user's has rewritten it.
        """
        for waiting, by_text in (
            (self.announced, True),
            (self.backgrounded, True),
            (self.announced, False),
        ):
            for event in reversed(waiting):
                same = str(event.args["command"]).strip() == command.strip()
                if event.id == call_id if call_id else same or not by_text:
                    waiting.remove(event)
                    return event
        return None

    def take_announced(self, event: HookEvent) -> bool:
        """Whether the command of this later report has not started. It may still do so."""
        waiting = [each for each in self.announced if identity(each) == identity(event)]
        if waiting:
            self.announced.remove(waiting[-1])
            self.backgrounded = [*self.backgrounded[-_REMEMBERED:], waiting[-1]]
        return bool(waiting)

    def take_inferred(self, event: HookEvent) -> InferredCall | None:
        fits = [each for each in self.inferred if each.event.tool == event.tool]
        same = [each for each in fits if identity(each.event) == identity(event)]
        if found := same or ([] if event.id else fits):
            self.inferred.remove(found[-1])
        return found[-1] if found else None

    def end_turn(self, thread: str) -> list[InferredCall]:
        """The calls whose end the agent has not reported, as it has refused or dropped them."""
        left = [each for each in self.inferred if each.event.thread == thread]
        self.inferred = [each for each in self.inferred if each.event.thread != thread]
        self.announced = [each for each in self.announced if each.thread != thread]
        return left
