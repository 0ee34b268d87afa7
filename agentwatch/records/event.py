"""The record of one action, or of several alike that came in a row."""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, Literal

from agentwatch.records.base import Record
from agentwatch.records.values import Op as Op
from agentwatch.records.values import Outcome as Outcome

# The rule of an action that nothing grants and a person has allowed.
APPROVED = "agentwatch:approved"


@dataclass(slots=True)  # not keyword-only, so that the reader can build it quickly
class Event(Record):
    kind = "event"
    sparse = frozenset(
        {"path", "path_resolved", "errno", "new_path", "argv", "address", "port", "host"}
        | {"exit_code", "signal", "target", "known_as", "attempted", "syscall", "labels"}
        | {"approver", "cut", "reused", "temporary", "new_temporary", "unseen", "folder"}
        | {"method", "url", "status", "secret", "withheld", "session", "user"}
    )

    seq: int
    time: str
    run: str | None
    call: str | None
    call_uid: str | None
    tool: str | None
    pid: int
    tid: int
    ppid: int
    program: str | None
    op: Op
    verdict: Literal["allow", "breach"]
    rule: str | None
    outcome: Outcome
    prevented: bool | None  # set on breaches only
    count: int = 1

    path: str | None = None
    path_resolved: bool | None = None  # false if only the typed path is known
    errno: int | None = None
    argv: list[str] | None = None
    session: str | None = None  # its call's, as is `user`
    user: str | None = None
    target: str | None = None  # of a new symlink
    cut: bool = False  # its path or arguments were longer than the kernel reads
    known_as: str | None = None  # the name under which a rule forbids this file
    new_path: str | None = None
    address: str | None = None
    port: int | None = None
    host: str | None = None
    reused: bool = False  # a write to a connection that another call opened
    exit_code: int | None = None
    signal: int | None = None
    syscall: str | None = None  # the one that a `tamper` or `syscall` event was refused
    attempted: Op | None = None  # what a `tamper` event tried on one of agentwatch's files
    labels: list[str] | None = None
    approver: str | None = None  # who answered, where a person was asked
    temporary: str | None = None  # the temporary folder in which the run has made `path`
    new_temporary: str | None = None  # the same of `new_path`
    folder: bool | None = None  # set where a rule on `path` tells folders from files
    unseen: bool = False  # a change that got past the warden, so nothing of it was kept
    method: str | None = None
    url: str | None = None
    status: int | None = None  # None if no reply came
    secret: str | None = None  # whose value the request was given; several are joined by commas
    withheld: str | None = None  # the same of placeholders that got no value

    @property
    def is_breach(self) -> bool:
        return self.verdict == "breach"

    @property
    def took_effect(self) -> bool:
        """Whether the action happened, even if its process was killed for it afterwards."""
        return self.outcome == "ok" or (self.outcome == "killed" and not self.prevented)

    @property
    def tried(self) -> Op:
        """The op, but for `tamper` on a file what was tried."""
        return self.attempted or self.op

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(path for path in (self.path, self.new_path) if path is not None)

    @property
    def secrets(self) -> list[str]:
        """The names of those that a request used, or was refused."""
        return list(filter(None, f"{self.secret or ''},{self.withheld or ''}".split(",")))

    def to_json(self) -> dict[str, Any]:
        """Spelt out for speed: an export does this for millions of events."""
        data = {
            "seq": self.seq,
            "time": self.time,
            "run": self.run,
            "call": self.call,
            "call_uid": self.call_uid,
            "tool": self.tool,
            "pid": self.pid,
            "tid": self.tid,
            "ppid": self.ppid,
            "program": self.program,
            "op": self.op,
            "verdict": self.verdict,
            "rule": self.rule,
            "outcome": self.outcome,
            "prevented": self.prevented,
            "count": self.count,
        }
        if self.path is not None:
            data["path"] = self.path
        if self.path is not None or self.path_resolved is not None:
            data["path_resolved"] = self.path_resolved
        if self.errno is not None:
            data["errno"] = self.errno
        details = _details_of(self)
        if details != _NO_DETAILS:
            for name, value, default in zip(_DETAILS, details, _NO_DETAILS, strict=True):
                if value is not default:
                    data[name] = value
        return data | self.more if self.more else data


# The sparse fields that a plain read or write lacks, so that one comparison can skip them all.
_DEFAULTS = {
    each.name: each.default
    for each in fields(Event)
    if each.name in Event.sparse - {"path", "path_resolved", "errno"}
}
_DETAILS, _NO_DETAILS = tuple(_DEFAULTS), tuple(_DEFAULTS.values())
_details_of = attrgetter(*_DETAILS)
