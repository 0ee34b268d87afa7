"""A policy after binding: all that depends on the machine is spelt out, and it fits in JSON.

The names and defaults of the fields are part of the stored format; see `bound_formats`.
"""

from collections.abc import Iterator
from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import Any, NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.policy.bound_formats import VERSIONS
from agentwatch.policy.undo_rules import UndoRules
from agentwatch.records.incident import Severity

GUARD = "agentwatch:guard"
SANDBOX = "agent:sandbox"  # the rule of a limit that a coding agent's own sandbox has
APPROVAL_TIMEOUT = 300.0  # seconds


class FileRule(NamedTuple):
    """A rule on files, programs or Unix sockets, as bound patterns (see `patterns`)."""

    rule: str  # file:line
    verb: str
    forbid: bool
    text: str  # as written
    patterns: tuple[str, ...]
    roots: tuple[str, ...] = ()  # resolved paths that hold all that it matches
    excepts: tuple[str, ...] = ()
    args: tuple[tuple[str, ...], ...] | None = None
    children: bool = False
    listing: bool = False  # grants the roots' names, not their contents
    liftable: bool = False
    spared: tuple[str, ...] = ()  # verbs that it would speak for, but for a lift
    only: str = (
        ""  # `files` for a forbid that spares folders; `folders` for a grant of nothing else
    )


class NetworkRule(NamedTuple):
    rule: str
    verb: str
    forbid: bool
    text: str
    liftable: bool = False
    excepts: tuple[str, ...] = ()  # targets that are lifted from it, or that an alert leaves out
    for_http: bool = False  # what an `http` grant needs; it allows no request by itself


class HttpRule(NamedTuple):
    rule: str
    forbid: bool
    text: str  # METHOD URL

    @property
    def verb(self) -> str:
        return "http"


class SecretRule(NamedTuple):
    rule: str
    forbid: bool
    text: str  # the secret's name
    send_to: tuple[str, ...]

    @property
    def verb(self) -> str:
        return "secrets"


ScopeRule = FileRule | NetworkRule | HttpRule | SecretRule


class BoundSecret(NamedTuple):
    """Where a secret comes from and where it may go. It never holds the value."""

    name: str
    rule: str
    send_to: tuple[str, ...]
    file: str  # resolved
    is_file_named: bool = False  # else the environment comes first, and `file` may be missing
    header: str | None = None  # in lower case; None if it goes in `query`
    query: str | None = None
    optional: bool = False
    variables: tuple[str, ...] = ()  # whose URLs have added to `send_to`


class ArgumentRule(NamedTuple):
    """A grant of whatever one argument of the call names."""

    rule: str
    verb: str
    argument: str
    tree: bool
    roots: tuple[str, ...]  # resolved paths that hold all that the argument may name


class BoundCheck(NamedTuple):
    rule: str
    argument: str
    required: bool | None = None
    constrain: bool = False
    max_length: int | None = None
    min: float | None = None
    max: float | None = None
    pattern: str | None = None
    allowed_values: list[Any] | None = None
    within: tuple[str, ...] | None = None  # as written
    paths: tuple[str, ...] | None = None  # bound patterns, where the argument is a path
    url: bool = False


class BoundScope(NamedTuple):
    where: str
    files: tuple[FileRule, ...] = ()
    network: tuple[NetworkRule, ...] = ()
    drop_env: tuple[str, ...] = ()
    arguments: tuple[ArgumentRule, ...] = ()
    checks: tuple[BoundCheck, ...] = ()
    when: tuple[tuple[str, ...], ...] = ()  # rule and expression
    approval: float | None = None
    approval_when: tuple[tuple[str, ...], ...] = ()  # as `when`; with none, every call waits
    log: bool = False
    # Bound as grants are, but they only make exceptions; see `lifting`.
    lifted_files: tuple[FileRule, ...] = ()
    lifted_network: tuple[NetworkRule, ...] = ()
    http: tuple[HttpRule, ...] = ()
    secrets: tuple[SecretRule, ...] = ()

    def written_rules(self) -> list[ScopeRule]:
        written = self.as_written()
        return [*written.files, *written.network, *self.http, *self.secrets]

    def as_written(self) -> "BoundScope":
        """Without the grants that binding adds for `children: any` and for `http`."""
        parents = {(rule.rule, rule.text) for rule in self.files if rule.children}
        kept = (r for r in self.files if r.verb != "read" or (r.rule, r.text) not in parents)
        network = (rule for rule in self.network if not rule.for_http)
        return self._replace(files=tuple(kept), network=tuple(network))


class BoundTool(NamedTuple):
    scope: BoundScope
    roles: dict[str, BoundScope] | None  # a role's scope holds all of the call's argument rules
    taints: tuple[str, ...]
    refuses: tuple[str, ...]
    isolate: str  # `auto` where the policy does not say
    background: bool
    sha256: str | None
    result_size: int = 0  # how many bytes of each result are stored


class BoundRego(NamedTuple):
    rule: str
    name: str  # the file's, or the server's URL
    text: str | None  # None for a server
    timeout: float


class BoundStep(NamedTuple):
    """One step of an alert. Its rules' verbs are those of `models.WATCHED`."""

    files: tuple[FileRule, ...] = ()
    network: tuple[NetworkRule, ...] = ()
    signals: tuple[tuple[str, ...], ...] = ()  # a kind, and a pattern for the detail
    excepts: tuple[str, ...] = ()  # bound patterns that no rule on files matches
    tools: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    not_by: tuple[str, ...] = ()
    skip_searches: bool = False
    skip_orchestrator: bool = False


class BoundAlert(NamedTuple):
    name: str
    rule: str
    severity: Severity
    then: BoundStep
    after: BoundStep | None = None
    within: str = "call"


@dataclass(frozen=True)
class Bound:
    name: str
    sha256: str
    cwd: str
    home: str
    mode: str
    on_forbidden: str
    on_ungranted: str
    unknown_tools: str
    redact: tuple[str, ...]
    everywhere: BoundScope
    orchestrator: BoundScope
    every_tool: BoundScope
    tools: dict[str, BoundTool]
    guarded: tuple[str, ...]  # resolved paths that no run may change
    loaders: tuple[str, ...]  # the dynamic loaders, which Landlock must let every program use
    folders: tuple[str, ...]  # missing folders to make, as the agent, before the run starts
    warnings: list[str]
    # For binding another policy to the same machine. The command is left out: it may hold secrets.
    machine: dict[str, Any]
    ask_timeout: float = APPROVAL_TIMEOUT
    undo: UndoRules | None = None
    isolate: str = "auto"  # of the tools that are not listed
    temporary: tuple[str, ...] = ()  # the machine's temporary folders, resolved
    private: tuple[str, ...] = ()  # folders in whose place the run has empty ones of its own
    alerts: tuple[BoundAlert, ...] = ()
    secrets: tuple[BoundSecret, ...] = ()
    rego: tuple[BoundRego, ...] = ()
    result_size: int = 0  # of the tools that are not listed

    def scopes(self) -> Iterator[tuple[str, BoundScope]]:
        """Every scope, under its place in the file."""
        yield "everywhere", self.everywhere
        yield "orchestrator", self.orchestrator
        yield "every_tool", self.every_tool
        for name, tool in self.tools.items():
            yield f"tools.{name}", tool.scope
            for role, scope in (tool.roles or {}).items():
                yield f"tools.{name}.roles.{role}", scope

    def chains(self) -> Iterator[tuple[BoundScope, ...]]:
        """Each set of scopes that apply together, the widest first."""
        inside = self.everywhere, self.every_tool
        yield self.everywhere, self.orchestrator
        yield inside
        for tool in self.tools.values():
            yield *inside, tool.scope
            for scope in (tool.roles or {}).values():
                yield *inside, tool.scope, scope

    def file_grants(self) -> Iterator[FileRule]:
        return (rule for _, scope in self.scopes() for rule in scope.files if not rule.forbid)

    def to_json(self) -> dict[str, Any]:
        return {"format": VERSIONS.newest, **_stored(self)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Bound":
        """Takes what `to_json` gave in this release or any earlier one."""
        try:
            bound: Bound = _restored(cls, VERSIONS.upgrade(data, "this run's policy"))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise AgentwatchError(f"this run's stored policy is damaged: {error!r}") from None
        return bound


# The fields that hold other classes of this module: one, a tuple of them, or a dict by name.
_ONE, _TUPLE, _BY_NAME = range(3)
_NESTED: dict[type, dict[str, tuple[int, type]]] = {
    Bound: {
        "everywhere": (_ONE, BoundScope),
        "orchestrator": (_ONE, BoundScope),
        "every_tool": (_ONE, BoundScope),
        "tools": (_BY_NAME, BoundTool),
        "undo": (_ONE, UndoRules),
        "alerts": (_TUPLE, BoundAlert),
        "secrets": (_TUPLE, BoundSecret),
        "rego": (_TUPLE, BoundRego),
    },
    BoundAlert: {"then": (_ONE, BoundStep), "after": (_ONE, BoundStep)},
    BoundStep: {"files": (_TUPLE, FileRule), "network": (_TUPLE, NetworkRule)},
    BoundTool: {"scope": (_ONE, BoundScope), "roles": (_BY_NAME, BoundScope)},
    BoundScope: {
        "files": (_TUPLE, FileRule),
        "network": (_TUPLE, NetworkRule),
        "arguments": (_TUPLE, ArgumentRule),
        "checks": (_TUPLE, BoundCheck),
        "lifted_files": (_TUPLE, FileRule),
        "lifted_network": (_TUPLE, NetworkRule),
        "http": (_TUPLE, HttpRule),
        "secrets": (_TUPLE, SecretRule),
    },
}
# In every other field, a JSON list stands for a tuple.
_LISTS = frozenset({"warnings", "allowed_values"})


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    """Each field of the class, with its default or MISSING."""
    if hasattr(kind, "_fields"):  # a named tuple
        return {name: kind._field_defaults.get(name, MISSING) for name in kind._fields}
    return {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(kind)
    }


def _stored(part: Any) -> dict[str, Any]:
    kind: type = type(part)
    stored = {
        name: value
        for name, default in _defaults(kind).items()
        if (value := getattr(part, name)) != default
    }
    for name, (shape, _) in _NESTED.get(kind, {}).items():
        if (value := stored.get(name)) is None:
            continue
        if shape == _ONE:
            stored[name] = _stored(value)
        elif shape == _TUPLE:
            stored[name] = [_stored(each) for each in value]
        else:
            stored[name] = {key: _stored(each) for key, each in value.items()}
    return stored


def _restored(kind: type, stored: dict[str, Any]) -> Any:
    # Ignoring a field could drop a restriction.
    if unknown := stored.keys() - _defaults(kind).keys():
        raise AgentwatchError(
            f"this run's policy uses `{min(unknown)}`, which this agentwatch does not know;"
            " upgrade agentwatch"
        )
    nested, values = _NESTED.get(kind, {}), {}
    for name, value in stored.items():
        if name in nested and value is not None:
            shape, inner = nested[name]
            if shape == _ONE:
                value = _restored(inner, value)
            elif shape == _TUPLE:
                value = tuple(_restored(inner, each) for each in value)
            else:
                value = {key: _restored(inner, each) for key, each in value.items()}
        elif type(value) is list and name not in _LISTS:
            value = _as_tuples(value)
        values[name] = value
    return kind(**values)


def _as_tuples(values: list[Any]) -> tuple[Any, ...]:
    return tuple([_as_tuples(each) if type(each) is list else each for each in values])
