"""A policy file and all that it extends, as one document. Looks at nothing but those files."""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import yaml

from agentwatch.core.layout import PACKAGE
from agentwatch.policy.language import alerts, rolefirst, yaml_reader, yaml_writer
from agentwatch.policy.language.merge import merge
from agentwatch.policy.language.models import BUILTIN, VERBS, PolicyFile, Rego, Scope
from agentwatch.policy.language.validate import validate
from agentwatch.policy.mistakes import PolicyError, quote, suggest

__all__ = ["BUILTIN", "Document", "builtins", "load", "load_text"]

MAX_FILES = 64

S = TypeVar("S", bound=Scope)

_FOLDER = PACKAGE + "/policy/builtin"
_SCOPES = ("everywhere", "orchestrator", "every_tool")
_DEFAULTS = {
    "mode": "enforce",
    "on_forbidden": "kill",
    "on_ungranted": "deny",
    "unknown_tools": "block",
}


@dataclass(frozen=True)
class Document:
    name: str
    policy: PolicyFile  # extends nothing, and has every top-level setting
    files: tuple[str, ...]  # resolved; built-ins are not listed
    bases: tuple[str, ...]  # the names of all that it extends, built-ins too
    warnings: tuple[str, ...]

    @cached_property
    def data(self) -> dict[str, Any]:
        body = _marked(self.policy).model_dump(
            by_alias=True, exclude_defaults=True, exclude={"expect"}
        )
        return {"version": 1, **_tidy(body)}

    @cached_property
    def text(self) -> str:
        """Canonical YAML, which loads as the same policy."""
        text = yaml.dump(self.data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
        return re.sub(r"[^\n -~]", lambda found: yaml_writer.visible(found[0]), text)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


def builtins() -> list[str]:
    return sorted(name[:-5] for name in os.listdir(_FOLDER) if name.endswith(".yaml"))


def load(path_or_builtin: str, cwd: str, **defaults: str) -> Document:
    """`defaults` replace the usual ones of settings that no file gives."""
    expansion = _Expansion(cwd)
    expansion.add(os.fspath(path_or_builtin), None)
    return expansion.document(**defaults)


def load_text(text: str, name: str, cwd: str) -> Document:
    """A policy that is in no file. Its bases are found from `cwd`."""
    expansion = _Expansion(cwd)
    expansion.add_text(text, name, name, "")
    return expansion.document()


@cache
def _builtin(name: str) -> PolicyFile:
    label = BUILTIN + name
    return validate(
        yaml_reader.parse(yaml_reader.read(f"{_FOLDER}/{name}.yaml", label), label), label
    )


class _Expansion:
    """Lists the files bases first, each once however many routes lead to it."""

    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._open: dict[str, str] = {}
        self._done: dict[str, tuple[str, PolicyFile]] = {}
        self._files: list[str] = []
        self._warnings: list[str] = []

    def add(self, name: str, asked_at: str | None) -> None:
        prefix = f"{asked_at}: extends " if asked_at else ""
        builtin = name.lower().startswith(BUILTIN)
        name = name.lower() if builtin else name
        key = name if builtin else os.path.realpath(os.path.join(self._cwd, name))
        if key in self._open:
            cycle = " -> ".join([*self._open.values(), name])
            raise PolicyError(f"{asked_at}: `extends` forms a cycle: {cycle}")
        if key in self._done:
            return
        if len(self._open) + len(self._done) >= MAX_FILES:
            raise PolicyError(f"{prefix}more files than the limit of {MAX_FILES}")
        if builtin and "+" in name:
            parts = [BUILTIN + part for part in name.removeprefix(BUILTIN).split("+")]
            self._add(
                PolicyFile().model_copy(update={"where": name}),
                key,
                name,
                [(part, asked_at or name) for part in parts],
            )
            return
        if builtin:
            short = name.removeprefix(BUILTIN)
            if short not in builtins():
                choices = suggest(short, builtins()).replace("`", "`" + BUILTIN, 1)
                raise PolicyError(f"{prefix}{quote(name)}: no such built-in policy; {choices}")
            policy = _builtin(short)
            self._add(policy, key, name, [(base, policy.where) for base in policy.extends])
            return
        try:
            text = yaml_reader.read(key, name)
        except PolicyError as error:
            short = os.path.basename(name)
            hint = f"; did you mean `{BUILTIN}{short}`?" if short in builtins() else ""
            raise PolicyError(f"{prefix}{error}{hint}") from None
        self._files.append(key)
        named = os.path.dirname(name)
        beside = os.path.realpath(os.path.join(self._cwd, named)) == os.path.dirname(key)
        self.add_text(text, key, name, named if beside else os.path.dirname(key))

    def add_text(self, text: str, key: str, name: str, folder: str) -> None:
        data = yaml_reader.parse(text, name)
        policy = rolefirst.convert(validate(data, name, self._warnings), _builtin)
        if policy.rego:
            policy = policy.model_copy(
                update={"rego": [self._read(r, folder) for r in policy.rego]}
            )
        where = next((k.where for k in data if k.strip().lower() == "extends"), policy.where)
        bases = [
            base if base.lower().startswith(BUILTIN) else os.path.join(folder, base)
            for base in policy.extends
        ]
        self._add(policy, key, name, [(base.removeprefix("./"), where) for base in bases])

    def _read(self, rego: Rego, folder: str) -> Rego:
        """Its text becomes part of the policy, so that the hash and the record cover it."""
        if rego.file is None or rego.text is not None:
            return rego
        name = os.path.join(folder, rego.file).removeprefix("./")
        self._files.append(path := os.path.realpath(os.path.join(self._cwd, name)))
        try:
            text = re.sub("\r\n?", "\n", yaml_reader.read(path, name))
        except PolicyError as error:
            raise PolicyError(f"{rego.where}: rego: {error}") from None
        return rego.model_copy(update={"text": text})

    def _add(self, policy: PolicyFile, key: str, name: str, bases: list[tuple[str, str]]) -> None:
        self._open[key] = name
        for base, where in bases:
            self.add(base, where)
        del self._open[key]
        self._done[key] = name, policy

    def document(self, **defaults: str) -> Document:
        *bases, (name, own) = self._done.values()
        warnings = self._warnings
        policy = PolicyFile()
        for _, layer in self._done.values():
            policy = merge(policy, layer, warnings)
        usual = _DEFAULTS | defaults
        update: dict[str, Any] = {key: getattr(policy, key) or v for key, v in usual.items()}
        update |= {"extends": [], "expect": own.expect, "description": own.description}
        update["alerts"] = alerts.in_force(policy.alerts, warnings)
        for key in _SCOPES:
            # A missing grant is the user's to add, so it is reported against their file.
            where = getattr(own, key).where or own.where
            update[key] = getattr(policy, key).model_copy(update={"where": where})
        names = tuple(base for base, _ in bases)
        files = tuple(self._files)
        return Document(name, policy.model_copy(update=update), files, names, tuple(warnings))


def _marked(policy: PolicyFile) -> PolicyFile:
    """In one text nothing shows that a forbid is a built-in's, so where that matters it says so."""
    if not any(any(scope.lift.each()) for scope in policy.scopes()):
        return policy
    tools = {name: _marked_scope(tool) for name, tool in policy.tools.items()}
    scopes = {key: _marked_scope(getattr(policy, key)) for key in _SCOPES}
    return policy.model_copy(update={**scopes, "tools": tools})


def _marked_scope(scope: S) -> S:
    forbid: dict[str, list[Any]] = {verb: [] for verb in VERBS}
    for verb, rule in scope.forbid.each():
        forbid[verb].append(rule.model_copy(update={"liftable": rule.can_be_lifted() or None}))
    update: dict[str, Any] = {"forbid": scope.forbid.model_copy(update=forbid)}
    if roles := getattr(scope, "roles", None):
        update["roles"] = {name: _marked_scope(role) for name, role in roles.items()}
    return scope.model_copy(update=update)


def _tidy(scope: dict[str, Any]) -> dict[str, Any]:
    """Without empty scopes, and with a lone check or condition out of its list."""
    tidy = {}
    for key, value in scope.items():
        if key in _SCOPES:
            value = _tidy(value)
        elif key in ("tools", "roles"):
            value = {name: _tidy(inner) for name, inner in sorted(value.items())}
        elif key == "args":
            value = {
                name: each[0] if len(each) == 1 else each for name, each in sorted(value.items())
            }
        elif key == "alerts" or (key == "secrets" and isinstance(value, dict)):
            value = dict(sorted(value.items()))
        elif key in ("when", "rego") and len(value) == 1:
            value = value[0]
        if value != {} or key in ("roles", "approval", "undo", "store_results"):
            tidy[key] = value
    return tidy


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> Any:
        """Text with invisible characters goes between double quotes, where escapes work."""
        shows = value.replace("\n", "").isprintable()
        return super().represent_scalar(tag, value, style if shows else '"')
