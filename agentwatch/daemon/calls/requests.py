"""What an agent may say to begin a call. Nothing in it is trusted."""

from typing import Any, NamedTuple, cast, get_args

from agentwatch.agents.base import Reach
from agentwatch.core.client import PARTY_KEYS, CallOutcome
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.party import NOBODY, Party
from agentwatch.core.tracing import traceparent
from agentwatch.core.tracing.traceparent import SpanRef
from agentwatch.core.wire import Message
from agentwatch.policy.compile.confinement import SandboxLimits
from agentwatch.records.call import Signal

MAX_NAME = 256
MAX_ARGUMENT_DEPTH = 32

_SOURCE_FIELDS = ("sha256", "package", "version", "module", "qualname")
_OUTCOMES = get_args(CallOutcome)
_RELAYED_SIGNALS = ("description_changed", "injection")


class OverLimit(AgentwatchError):
    """The call is past one of the gate's limits."""


class AgentTerms(NamedTuple):
    """What the daemon itself adds, for a coding agent's call. No call of one may be clamped."""

    reach: Reach | None = None  # of a tool that runs in the agent's process
    limits: SandboxLimits | None = None


class Begin(NamedTuple):
    tid: int
    tool: str
    id: str | None
    role: str | None
    args: dict[str, Any]
    source: dict[str, Any] | None
    server: int
    signals: list[Signal]
    cached: list[Any]
    finished: list[tuple[int, int]]  # the tokens of earlier calls that have no work left
    unnamed: bool  # some values could not be matched with their parameters
    party: Party = NOBODY  # whom the program names
    framework: Party = NOBODY
    span: SpanRef | None = None  # the agent's own
    terms: AgentTerms | None = None


def parse_begin(message: Message) -> Begin:
    tool, args, cached = name(message, "tool"), message.get("args", {}), message.get("cached")
    if not tool:
        raise AgentwatchError("a call needs a tool's name")
    if type(args) is not dict:
        raise AgentwatchError("a call's args must be an object")
    _check_depth(args, 1)
    return Begin(
        _number(message, "tid"),
        tool,
        name(message, "id"),
        name(message, "role"),
        args,
        _source(message.get("source")),
        _number(message, "server"),
        _signals(message.get("signals")),
        cached if type(cached) is list else [],
        _tokens(message.get("finished")),
        message.get("unnamed") is True,
        *parties(message),
        traceparent.parse(message.get("traceparent")),
    )


def parties(message: Message) -> tuple[Party, Party]:
    """Whom the program names, and whom its framework does."""
    if message.keys().isdisjoint(PARTY_KEYS):
        return NOBODY, NOBODY
    names = [name(message, key) or None for key in PARTY_KEYS]
    return Party(*names[:2]), Party(*names[2:])


def name(message: Message, key: str) -> str | None:
    value = message.get(key)
    if value is None or (type(value) is str and len(value) <= MAX_NAME):
        return value
    raise OverLimit(f"a call's {key} must be text of at most {MAX_NAME} characters")


def outcome(message: Message) -> CallOutcome | None:
    """None from the shim of a release that tells no outcome."""
    value = message.get("outcome")
    if value is None or value in _OUTCOMES:
        return cast(CallOutcome | None, value)
    raise AgentwatchError(f"a call's outcome must be one of {', '.join(_OUTCOMES)}")


def _number(message: Message, key: str) -> int:
    value = message.get(key) or 0
    if type(value) is int and 0 <= value < 1 << 31:
        return value
    raise AgentwatchError(f"a call's {key} must be a process or thread id")


def _tokens(given: object) -> list[tuple[int, int]]:
    pairs = (pair for pair in given if type(pair) is list) if type(given) is list else ()
    return [(pair[0], pair[1]) for pair in pairs if [*map(type, pair)] == [int, int]]


def _check_depth(value: dict[str, Any] | list[Any], depth: int) -> None:
    if depth > MAX_ARGUMENT_DEPTH:
        raise OverLimit(f"a call's args nest deeper than {MAX_ARGUMENT_DEPTH}")
    for item in value.values() if isinstance(value, dict) else value:
        if type(item) is dict or type(item) is list:
            _check_depth(item, depth + 1)


def _source(given: object) -> dict[str, Any] | None:
    if not isinstance(given, dict):
        return None
    source: dict[str, Any] = {key: name(given, key) for key in _SOURCE_FIELDS}
    uses = given.get("uses")
    source["uses"] = [str(use)[:64] for use in uses[:16]] if type(uses) is list else []
    return source


def _signals(given: object) -> list[Signal]:
    """The MCP relay sees things that the daemon cannot."""
    if type(given) is not list:
        return []
    return [
        {"kind": signal["kind"], "detail": str(signal.get("detail"))[:300]}
        for signal in given[:4]
        if type(signal) is dict and signal.get("kind") in _RELAYED_SIGNALS
    ]
