"""The record of one `agentwatch run`, or of one `attach`."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict

from agentwatch.records.base import Record
from agentwatch.records.call import Signal

Mode = Literal["enforce", "audit"]


class Reload(TypedDict):
    time: str
    policy_sha256: str


class Gap(TypedDict):
    """When it was noticed that events may be missing, and why they may."""

    time: str
    cause: str


@dataclass(slots=True, kw_only=True)
class Run(Record):
    kind = "run"
    sparse = frozenset(
        {"pruned", "signals", "gaps", "stop_reason", "detached_by", "session", "traceparent"}
    )

    id: str
    name: str | None
    machine: str
    user: str
    session: str | None = None  # from `run --session`
    traceparent: str | None = None  # of the span that started it
    command: list[str]
    cwd: str
    policy_sha256: str
    engine: str
    mode: Mode
    started: str
    ended: str | None = None
    exit_code: int | None = None
    lost: int = 0
    lost_unknown: bool = False  # events may be missing that `lost` does not count
    gaps: list[Gap] | None = None
    reloads: list[Reload] = field(default_factory=list)
    begin_seq: int
    end_seq: int | None = None
    stopped_by: str | None = None  # the operator who ended it
    stop_reason: str | None = None
    attached: str | None = None  # the cgroup, if someone else started its processes
    detached_by: str | None = None
    pruned: bool = False  # some of its events may be gone
    signals: list[Signal] | None = None  # raised outside its calls, and known once it has ended

    @property
    def audit(self) -> bool:
        """Whether it only records: nothing is refused, and a blocked call still runs."""
        return self.mode == "audit"
