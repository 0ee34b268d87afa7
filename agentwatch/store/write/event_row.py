"""An event on its way into the store. What events share is grouped, as it is stored once."""

from typing import Literal, NamedTuple, TypedDict

from agentwatch.records.event import Op, Outcome


class Actor(NamedTuple):
    run: int  # the daemon's numbers
    call: int  # 0 outside calls
    pid: int
    tid: int
    ppid: int
    program: str | None


class Kind(NamedTuple):
    op: Op
    verdict: Literal["allow", "breach"]
    rule: str | None
    outcome: Outcome
    prevented: bool | None
    path_resolved: bool | None
    errno: int


class Extra(TypedDict, total=False):
    """The fields of `Event` that only some events have."""

    new_path: str
    argv: list[str]
    address: str
    port: int
    host: str
    exit_code: int
    signal: int
    target: str
    known_as: str
    attempted: Op
    syscall: str
    labels: list[str]
    approver: str
    cut: bool
    reused: bool
    temporary: str
    new_temporary: str
    folder: bool
    unseen: bool
    method: str
    url: str
    status: int
    secret: str
    withheld: str


class EventRow(NamedTuple):
    time: int  # nanoseconds since the epoch
    actor: Actor
    kind: Kind
    path: str | None = None
    extra: Extra | None = None
    repeats: int = 1
