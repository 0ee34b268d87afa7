"""`agentwatch.Policy`. It is imported in the agent's interpreter, so it needs no other package."""

import copy
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from agentwatch.policy.language import yaml_writer

Rule = str | os.PathLike[str] | Mapping[str, Any]
Rules = Rule | Iterable[Rule]
Names = str | Iterable[str]

_VERBS = ("exec", "read", "write", "connect", "listen", "http", "secrets")
_OF_POLICY = (
    "description",
    "mode",
    "on_forbidden",
    "on_ungranted",
    "ask_timeout",
    "unknown_tools",
    "redact",
    "undo",
    "alerts",
    "secrets",
    "rego",
    "store_results",
)
_OF_ROLE = ("args", "approval", "log", "drop_env")
_OF_TOOL = ("description", "taints", "refuses", "isolate", "background", "sha256", "store_results")


class Policy:
    """Builds the document that a policy file holds. Each method changes it and returns it.

    >>> Policy().allow("shell", exec="ls").when(role="Researcher").to_dict()
    {'version': 1, 'tools': {'shell': {'allow': {'exec': ['ls']}, 'roles': ['Researcher']}}}

    `allow`, `everywhere`, `orchestrator` and `every_tool` open a scope. `forbid`, `lift`, `when`
    and `unless` add to the one that was opened last. Values are checked when the policy is loaded.
    """

    def __init__(self, extends: Rules = (), **settings: Any) -> None:
        _only(settings, _OF_POLICY, "Policy")
        self._top: dict[str, Any] = {"version": 1, **_plain(settings)}
        _extend(self._top, "extends", extends)
        self._clauses: dict[str, list[dict[str, Any]]] = {}
        self._scope: dict[str, Any] | None = None
        self._in_tool = False

    def allow(self, tool: object, **given: Any) -> "Policy":
        """Allow a tool, given by name or as itself. Keywords are its grants and its settings.

        To give roles different grants, allow the tool once for each, with `when(role=...)`.
        """
        name = getattr(tool, "name", None) or getattr(tool, "__name__", tool)
        if not isinstance(name, str) or not name:
            raise TypeError(f"allow() takes a tool or its name, not {tool!r}")
        _only(given, _VERBS + _OF_ROLE + _OF_TOOL, "allow")
        self._scope, self._in_tool = {}, True
        self._clauses.setdefault(name, []).append(self._scope)
        return self._add("allow", given)

    def everywhere(self, **grants: Rules) -> "Policy":
        """Grants that hold in and outside calls."""
        return self._open("everywhere", grants, _VERBS)

    def orchestrator(self, **grants: Rules) -> "Policy":
        """Grants that hold outside calls only."""
        return self._open("orchestrator", grants, _VERBS)

    def every_tool(self, **grants: Rules) -> "Policy":
        """Grants, `drop_env` and `isolate`, that hold in every call."""
        return self._open("every_tool", grants, (*_VERBS, "drop_env", "isolate"))

    def forbid(self, **rules: Rules) -> "Policy":
        """Forbid these in the open scope, or everywhere if none has been opened."""
        _only(rules, _VERBS, "forbid")
        return (self.everywhere() if self._scope is None else self)._add("forbid", rules)

    def lift(self, **rules: Rules) -> "Policy":
        """Except these from a base's forbids in the open scope, or everywhere if none is open."""
        _only(rules, _VERBS[:5], "lift")
        return (self.everywhere() if self._scope is None else self)._add("lift", rules)

    def when(self, condition: str | None = None, *, role: Names | None = None) -> "Policy":
        """Limit the tool to these roles, and to calls for which a CEL condition holds."""
        clause = self._clause("when", condition, role)
        if role is not None:
            clause.setdefault("roles", []).extend(_listed(role))
        if condition is not None:
            _extend(clause, "when", condition)
        return self

    def unless(
        self,
        condition: str | None = None,
        *,
        arg_contains: Names | Mapping[str, Names] | None = None,
    ) -> "Policy":
        """Block calls for which a CEL condition holds, or that have a text in an argument.

        `arg_contains` gives texts to look for in every argument, or maps arguments to texts.
        """
        clause = self._clause("unless", condition, arg_contains)
        if condition is not None:
            _extend(clause, "when", f"!({condition})")
        if isinstance(arg_contains, Mapping) and arg_contains:
            for name, texts in arg_contains.items():
                key = _cel(name)
                _extend(clause, "when", f"!({key} in args) || {_free(f'args[{key}]', texts)}")
        elif arg_contains is not None:
            _extend(clause, "when", f"args.all(k, {_free('args[k]', arg_contains)})")
        return self

    def to_dict(self) -> dict[str, Any]:
        tools = {name: _joined(name, clauses) for name, clauses in self._clauses.items()}
        return copy.deepcopy({**self._top, "tools": tools} if tools else self._top)

    def to_yaml(self) -> str:
        document = self.to_dict().items()
        return "".join(line + "\n" for key, v in document for line in yaml_writer.lines(key, v))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file for `agentwatch run --policy`."""
        data = self.to_yaml().encode()
        with open(path, "wb") as file:
            file.write(data)

    def _open(self, name: str, given: Mapping[str, Any], keys: tuple[str, ...]) -> "Policy":
        _only(given, keys, name)
        self._scope, self._in_tool = self._top.setdefault(name, {}), False
        return self._add("allow", given)

    def _add(self, side: str, given: Mapping[str, Any]) -> "Policy":
        assert self._scope is not None
        for key, value in given.items():
            if key in _VERBS:
                _extend(self._scope.setdefault(side, {}), key, value)
            elif key in ("drop_env", "taints", "refuses"):
                _extend(self._scope, key, value)
            else:
                self._scope[key] = _plain(value)
        return self

    def _clause(self, method: str, *given: object) -> dict[str, Any]:
        if self._scope is None or not self._in_tool:
            raise ValueError(f"{method}() limits a tool; call allow(tool) before it")
        if all(value is None for value in given):
            raise TypeError(f"{method}() needs a condition or a keyword")
        return self._scope


def _only(given: Iterable[str], keys: tuple[str, ...], method: str) -> None:
    for key in given:
        if key not in keys:
            raise TypeError(f"{method}() has no keyword {key!r}; choose from {', '.join(keys)}")


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_plain(item) for item in (sorted(value) if isinstance(value, set) else value)]
    return value


def _listed(value: Any) -> list[Any]:
    plain = _plain(value)
    return plain if isinstance(plain, list) else [plain]


def _extend(table: dict[str, Any], key: str, value: Any) -> None:
    if items := _listed(value):
        table.setdefault(key, []).extend(items)


def _cel(text: object) -> str:
    if not isinstance(text, str) or not text:
        raise ValueError(f"arg_contains takes text that is not empty, not {text!r}")
    return json.dumps(text, ensure_ascii=False)


def _free(value: str, texts: Names) -> str:
    """CEL has no recursion. A value nested deeper than this looks is taken to hold the text."""
    absent = " && ".join(f"!x.contains({_cel(text)})" for text in _listed(texts) or [texts])
    items = f"type({value}) == map ? {value}.map(j, {value}[j]) : [{value}]"
    return (
        f"(type({value}) == list ? {value} : {items})"
        f".all(x, type(x) == string ? {absent} : !(type(x) in [list, map]))"
    )


def _joined(name: str, clauses: list[dict[str, Any]]) -> dict[str, Any]:
    if len(clauses) == 1:
        return clauses[0]
    tool: dict[str, Any] = {"roles": {}}
    for clause in clauses:
        if not clause.get("roles") or tool["roles"].keys() & clause["roles"]:
            raise ValueError(f"{name!r} is allowed twice; give each its own when(role=...)")
        for key in (key for key in _OF_TOOL if key in clause):
            if tool.setdefault(key, clause[key]) != clause[key]:
                raise ValueError(f"{name!r} has one `{key}` for all its roles, and was given two")
        own = {key: value for key, value in clause.items() if key not in ("roles", *_OF_TOOL)}
        tool["roles"].update({role: copy.deepcopy(own) for role in clause["roles"]})
    return tool
