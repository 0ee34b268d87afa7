"""The record of one action, or of several alike that came in a row."""

from dataclasses import dataclass
from typing import Literal

from agentwatch.records.base import Record

# In the order of `enum op` and `enum outcome` in ebpf/abi.h.
Op = Literal[
    "exec",
    "read",
    "write",
    "delete",
    "rename",
    "link",
    "mkdir",
    "attr",
    "connect",
    "listen",
    "resolve",
    "exit",
    "tamper",
]
Outcome = Literal["ok", "failed", "denied", "killed"]


@dataclass(slots=True, kw_only=True)
class Event(Record):
    sparse = frozenset(
        {"path", "path_resolved", "errno", "new_path", "argv", "address", "port", "host"}
        | {"exit_code", "signal", "target", "known_as", "attempted", "syscall", "labels"}
        | {"cut", "reused"}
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
    new_path: str | None = None
    argv: list[str] | None = None
    address: str | None = None
    port: int | None = None
    host: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    target: str | None = None  # of a new symlink
    known_as: str | None = None  # the name under which a rule forbids this file
    attempted: Op | None = None  # what a `tamper` event tried on one of agentwatch's files
    syscall: str | None = None  # the one that a `tamper` event was refused
    labels: list[str] | None = None
    cut: bool = False  # its path or arguments were longer than the kernel reads
    reused: bool = False  # a write to a connection that another call opened

    @property
    def is_breach(self) -> bool:
        return self.verdict == "breach"

    @property
    def tried(self) -> Op:
        """The op, but for `tamper` on a file what was tried."""
        return self.attempted or self.op

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(path for path in (self.path, self.new_path) if path is not None)
