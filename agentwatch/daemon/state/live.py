"""What the daemon knows of live runs and their calls."""

import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypedDict

from agentwatch.agents.base import Reach
from agentwatch.core.client import Breach
from agentwatch.core.landlock import Tree
from agentwatch.core.layout import Layout
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.core.party import NOBODY, Party
from agentwatch.core.tracing.traceparent import SpanRef
from agentwatch.daemon.state.secret_values import SecretTable
from agentwatch.kernel.events.spool import Spool
from agentwatch.policy.compile import loosening
from agentwatch.policy.compile.compiler import Compiled, CompiledProfile
from agentwatch.policy.judge.profile import Literals
from agentwatch.policy.judge.scopes import Grant, grants_of
from agentwatch.policy.tables import KnownFile, Target, TargetLiteral
from agentwatch.sandbox.agent_view import AgentView
from agentwatch.undo.keeping.claims import PathClaim

_BREACHES_TOLD = 8  # to the caller of a tool; the store has them all


class RunNetwork(Protocol):
    """A run's host names and own addresses, which `daemon.network` keeps."""

    own: set[str]

    def start(self, init: int, root: int) -> None: ...

    def look_ahead(self, hosts: list[str]) -> None: ...

    def expect(self, targets: Iterable[Target]) -> None: ...

    def expect_arguments(self, literals: Iterable[TargetLiteral]) -> None: ...

    def asked(self, address: str) -> list[str]: ...

    def static(self, address: str) -> list[str]: ...

    def settle(self) -> None: ...

    def close(self) -> None: ...


class Duties(TypedDict):
    """Of a run's warden."""

    holds: list[str]  # keys of `seccomp.HOLDS`
    marks: bool
    git: list[str] | None  # the repository's git folders, if it is to look at changes of settings


class ProxyOrder(TypedDict):
    """What is led to a run's egress proxy. It is fixed at the run's start."""

    origins: list[tuple[Any, ...]]  # each an `Origin`
    company: list[str]  # the proxies that the caller's variables name, as HOST:PORT


class Attachment(TypedDict):
    """Of a run whose cgroup is someone else's."""

    cgroup: str
    id: int  # of that cgroup
    boot: str  # in which it had that id
    home: str  # the cgroup of its spooler
    main: int  # the process that the policy was bound to; 0 if there was none
    has_own_mounts: bool
    programs: list[tuple[int, str]]  # that were running at its start, by inode


class Allowance(TypedDict):
    """What a person has allowed for a call or a run, beyond its policy."""

    call: int | None  # None for the whole run
    verb: str
    path: str
    tree: bool
    approver: str


@dataclass(eq=False)
class InferenceWindow:
    """The time in which a coding agent's own process works for a call, among other things."""

    claim: PathClaim
    reach: Reach
    began: int
    ended: int = 0
    # What the process has read meanwhile and the call may not, with the rule.
    forbidden: dict[str, str | None] = field(default_factory=dict)


@dataclass(eq=False)
class Generation:
    """One of a run's policies: the first, or one that a reload brought."""

    no: int
    compiled: Compiled
    bound: Any  # as stored
    known: dict[tuple[int, int], KnownFile]  # by the kernel's device number and inode
    is_partial: bool = False  # more known files may follow, when the search has ended
    profiles: dict[str, int] = field(default_factory=dict)  # where each is in the arena
    withheld: dict[str, list[str]] = field(default_factory=dict)  # by profile; see `unmarked`


@dataclass(eq=False)
class LiveRun:
    no: int
    id: str
    slot: int
    cgroup: Cgroup
    machine: dict[str, Any]
    gids: list[int]
    audit: bool
    trees: list[tuple[str, int]] | None  # its grants at the start, from which Landlock's come
    masks: dict[str, str]  # where each masked file is now, and the name that a rule forbids
    labels: list[str] = field(default_factory=list)  # a label's place is its bit
    init: int = 0
    warden: Duties | None = None
    proxy: ProxyOrder | None = None
    attachment: Attachment | None = None
    main_status: int | None = None  # how an attached run's main process has ended
    is_spooled: bool = False  # its supervisor has a spooler
    is_exact: bool = False  # marks or LSM hooks refuse what Landlock lets through
    agent: str | None = None  # the coding agent that is wired
    start: dict[str, Any] = field(default_factory=dict)  # its record, for when there is no store
    clock_shift: int = 0  # for its events' times, if the machine has booted since
    is_heard: bool = False  # one of that agent's hooks has reported
    unwatched: str | None = None  # what an adapter said, whose framework runs without it
    fault: str | None = None  # why the daemon has stopped the run
    windows: list[InferenceWindow] = field(default_factory=list)  # replaced, never changed
    allowances: list[Allowance] = field(default_factory=list)
    approvers: dict[tuple[str, bool], str | None] = field(default_factory=dict)  # by path, answer
    generations: dict[int, Generation] = field(default_factory=dict)
    calls: dict[int, "LiveCall"] = field(
        default_factory=dict
    )  # open, or still of use to the kernel
    open: dict[str, "LiveCall"] = field(default_factory=dict)
    spared: list["LiveCall"] = field(default_factory=list)  # kept, though they seem finished
    programs: dict[int, str] = field(default_factory=dict)
    secrets: SecretTable = field(default_factory=SecretTable)
    view: AgentView | None = None
    names: RunNetwork | None = None
    orphaned: float | None = None  # since when no supervisor has been there
    ending: bool = False
    finished: threading.Event = field(default_factory=threading.Event)  # its end is journalled
    gone: threading.Event = field(default_factory=threading.Event)
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def policy(self) -> Generation:
        return self.generations[max(self.generations)]

    @property
    def own_cgroup(self) -> Cgroup:
        """The one that agentwatch has made for it, and removes at its end."""
        return Cgroup(self.attachment["home"]) if self.attachment else self.cgroup

    @property
    def holds_changes(self) -> bool:
        return bool(self.warden and "writes" in self.warden["holds"])

    def spool(self, layout: Layout) -> Spool | None:
        return Spool(layout.spool(self.id)) if self.is_spooled else None

    def resolve(self, path: str) -> str:
        """A path from a call's arguments, as the agent would find it."""
        if self.view is None:
            raise OSError("the run's mounts are gone")
        return self.view.resolve(os.path.join(self.machine["cwd"], path))

    def loosened(self, trees: list[Tree]) -> list[Tree]:
        """The trees as Landlock is to get them."""
        if not self.is_exact:
            return trees
        bound, held = self.policy.compiled.bound, self.holds_changes
        loose = loosening.loosened(trees, bound.cwd, writes_are_held=held)
        return loose + loosening.of_temporary(trees, bound.temporary if held else ())

    def label_bits(self, labels: Iterable[str]) -> int:
        return sum(1 << self.labels.index(label) for label in set(labels))

    def label_names(self, bits: int) -> list[str]:
        return [name for place, name in enumerate(self.labels) if bits >> place & 1] if bits else []

    def grants(self, call_no: int) -> list[Grant]:
        """What a task that works for this call, or for none, has now."""
        return grants_of(
            self.policy.compiled,
            self.calls.get(call_no),
            in_call=bool(call_no),
            has_lapsed=lambda call: not call.granted,
        )


@dataclass(eq=False, slots=True)
class LiveCall:
    """It is also a `Standing`."""

    no: int
    uid: str
    id: str
    tool: str
    pid: int  # 0 if it is inferred, and so ends with no process
    generation: Generation
    profile: CompiledProfile
    literals: Literals = ()
    limit: "LiveCall | None" = None
    background: bool = False
    kept: bool = False  # it has ended, and its own process may still work for it
    lost_before: int = 0
    slot: int = 0  # 0 while it has no entry in the kernel
    granted: bool = False
    server: int = 0
    party: Party = NOBODY
    span: SpanRef | None = None
    limited: int = 0  # calls that have it as their limit
    breaches: list[Breach] = field(default_factory=list)

    def note_breach(self, op: str, target: str, rule: str | None, outcome: str) -> None:
        breach: Breach = {"op": op, "target": target, "rule": rule, "outcome": outcome}
        if len(self.breaches) < _BREACHES_TOLD and breach not in self.breaches:
            self.breaches.append(breach)
