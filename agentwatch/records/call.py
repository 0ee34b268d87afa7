"""The record of one tool call."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from agentwatch.core.client import CallOutcome
from agentwatch.records.base import Record

Decision = Literal["allow", "block", "log", "constrain"]
Attribution = Literal["exact", "inferred"]
Origin = Literal["agent", "gateway"]

SIGNAL_KINDS = (
    *("injection", "tampered_arguments", "secret_in_arguments", "role_changed"),
    *("unrequested_call", "arguments_changed", "description_changed", "labelled_argument"),
    *("mass_deletion", "runs_later"),
)


class Signal(TypedDict):
    """Something suspicious about a call. It informs, and stops nothing."""

    kind: str
    detail: str


class Source(TypedDict, total=False):
    """What the shim, or the MCP relay, says of a tool's code."""

    sha256: str | None
    package: str | None
    version: str | None
    module: str | None
    qualname: str | None
    uses: list[str]


class Named(TypedDict, total=False):
    """A file or a host that the arguments of an inferred call name. The gate has judged it."""

    op: Literal["read", "write", "connect", "http"]
    path: str
    host: str
    address: str
    port: int
    method: str
    url: str


class Intent(TypedDict, total=False):
    """The call as a gateway saw the model ask for it."""

    uid: str
    args: dict[str, Any]
    constrained_args: dict[str, Any]
    role: str | None
    policy_sha256: str
    started: str | None
    decision: Decision
    reason: str | None
    approver: str | None


@dataclass(slots=True, kw_only=True)
class Call(Record):
    kind = "call"
    sparse = frozenset(
        {"decided", "constrained_args", "background", "hosted", "pruned", "named"}
        | {"result", "result_cut", "notice"}
    )

    uid: str
    id: str  # the orchestrator's, which may repeat
    run: str | None
    parent: str | None = None  # a uid
    tool: str
    role: str | None = None
    session: str | None = None
    user: str | None = None  # whom the agent works for; a run's `user` is its account
    trace_id: str | None = None  # the id of its span is its uid
    parent_span_id: str | None = None
    args: dict[str, Any]
    decision: Decision
    reason: str | None = None
    signals: list[Signal] = field(default_factory=list)
    policy_sha256: str | None = None
    result_sha256: str | None = None
    # These three only under `store_results`.
    result: str | None = None  # or the error that it raised
    result_cut: bool = False
    notice: str | None = None  # what agentwatch had the model told of its breaches
    complete: bool | None = None
    started: str
    ended: str | None = None
    outcome: CallOutcome | None = None  # None while it is open
    approver: str | None = None
    pid: int | None = None
    grants: list[dict[str, Any]] = field(default_factory=list)  # from its arguments
    taints: list[str] = field(default_factory=list)
    refuses: list[str] = field(default_factory=list)
    source: Source | None = None
    origin: Origin = "agent"
    attribution: Attribution = "exact"  # `inferred` where the kernel saw only the orchestrator
    intent: Intent | None = None
    pending: bool = False
    labels: list[str] = field(default_factory=list)
    begin_seq: int
    end_seq: int | None = None
    decided: str | None = None  # when its wait for a person ended
    constrained_args: dict[str, Any] | None = None
    background: bool = False
    hosted: bool = False  # the model's provider ran it; a gateway could only record it
    named: list[Named] | None = None
    pruned: bool = False

    @property
    def blocked(self) -> bool:
        """Whether the gate or a person said no. In audit mode the call ran all the same."""
        return self.decision == "block"
