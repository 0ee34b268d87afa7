"""A policy after binding: all that depends on the machine is spelt out, and it fits in JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from agentwatch.core.errors import AgentwatchError

FORMAT = 1
GUARD = "agentwatch:guard"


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


class NetworkRule(NamedTuple):
    rule: str
    verb: str
    forbid: bool
    text: str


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
    log: bool = False

    def as_written(self) -> "BoundScope":
        """Without the read grant on PATH's folders that binding adds for `children: any`."""
        parents = {(rule.rule, rule.text) for rule in self.files if rule.children}
        kept = (r for r in self.files if r.verb != "read" or (r.rule, r.text) not in parents)
        return self._replace(files=tuple(kept))


class BoundTool(NamedTuple):
    scope: BoundScope
    roles: dict[str, BoundScope] | None  # a role's scope holds all of the call's argument rules
    taints: tuple[str, ...]
    refuses: tuple[str, ...]
    isolate: str
    background: bool
    sha256: str | None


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
    machine: dict[
        str, Any
    ]  # to bind another policy alike; without the command, which is unredacted

    def scopes(self) -> Iterator[tuple[str, BoundScope]]:
        """Every scope, under its place in the file."""
        yield "everywhere", self.everywhere
        yield "orchestrator", self.orchestrator
        yield "every_tool", self.every_tool
        for name, tool in self.tools.items():
            yield f"tools.{name}", tool.scope
            for role, scope in (tool.roles or {}).items():
                yield f"tools.{name}.roles.{role}", scope

    def file_grants(self) -> Iterator[FileRule]:
        return (rule for _, scope in self.scopes() for rule in scope.files if not rule.forbid)

    def to_json(self) -> dict[str, Any]:
        """Named tuples serialise as lists, which keeps each run's stored copy small."""
        return {"format": FORMAT, **{f.name: getattr(self, f.name) for f in fields(self)}}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Bound":
        if data.get("format") != FORMAT:
            raise AgentwatchError("this run's policy was stored by another version of agentwatch")
        values = {f.name: _frozen(data.get(f.name)) for f in fields(cls)}
        values["machine"] = data.get("machine", {})
        for name in ("everywhere", "orchestrator", "every_tool"):
            values[name] = _scope(data[name])
        values["tools"] = {name: _tool(*tool) for name, tool in data["tools"].items()}
        return cls(**{**values, "warnings": list(data["warnings"])})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _scope(row: list[Any]) -> BoundScope:
    scope = BoundScope(*_frozen(row))
    checks = zip(scope.checks, BoundScope(*row).checks, strict=True)
    return scope._replace(
        files=tuple(map(FileRule._make, scope.files)),
        network=tuple(map(NetworkRule._make, scope.network)),
        arguments=tuple(map(ArgumentRule._make, scope.arguments)),
        checks=tuple(
            BoundCheck._make(frozen)._replace(allowed_values=BoundCheck._make(raw).allowed_values)
            for frozen, raw in checks
        ),
    )


def _tool(scope: list[Any], roles: dict[str, Any] | None, *rest: Any) -> BoundTool:
    bound_roles = None if roles is None else {name: _scope(row) for name, row in roles.items()}
    return BoundTool(_scope(scope), bound_roles, *_frozen(rest))
