"""What `extends` means: rules add up, and of two settings the stricter wins."""

from collections.abc import Sequence
from typing import Any, TypeVar

from agentwatch.policy.language import alerts
from agentwatch.policy.language.fields import Model
from agentwatch.policy.language.models import (
    BUILTIN,
    Approval,
    Condition,
    PolicyFile,
    Role,
    Rules,
    Secret,
    Tool,
)
from agentwatch.policy.matching import role_names
from agentwatch.policy.mistakes import PolicyError

M = TypeVar("M", bound=Model)

_RESPONSES = ("deny", "kill", "kill_call", "kill_run")
_LOOSE_TO_STRICT: dict[str, Sequence[object]] = {
    "mode": ("audit", "enforce"),
    "on_forbidden": _RESPONSES,
    "on_ungranted": ("ask", *_RESPONSES),
    "unknown_tools": ("allow", "block"),
    "isolate": ("none", "thread", "process"),
    "background": (True, False),
    "log": (False, True),
}


def merge(base: M, own: M, warnings: list[str]) -> M:
    values = {}
    for name in type(own).model_fields:
        old, new = getattr(base, name), getattr(own, name)
        if old is None or new is None:
            values[name] = old if new is None else new
        else:
            values[name] = _both(name, old, new, base, own, warnings)
    return own.model_copy(update=values)


def _roles(old: dict[str, Role], new: dict[str, Role], warnings: list[str]) -> dict[str, Role]:
    """The entries of either list that the other admits, each with the rules of both."""
    pairs = {}
    for entry in {**new, **old}:
        theirs, ours = role_names.covering(entry, old), role_names.covering(entry, new)
        if theirs is not None and ours is not None:
            pairs[entry] = theirs, ours
    roles = {}
    for entry, (theirs, ours) in pairs.items():
        role = merge(old[theirs], new[ours], warnings)
        # Some of this entry's roles may fall under a closer pattern in one file. Its limits stay.
        for listed, chosen in ((old, theirs), (new, ours)):
            for rival, limits in listed.items():
                closer = role_names.rank(rival) > role_names.rank(chosen)
                applies = rival in pairs and role_names.rank(rival) > role_names.rank(entry)
                if closer and not applies and role_names.overlap(rival, entry):
                    bare = limits.model_copy(update={"allow": Rules(), "lift": Rules()})
                    role = merge(bare, role, warnings)
        roles[entry] = role
    return roles


def _secret(base: Secret, own: Secret) -> Secret:
    """The origins add up. The file and the place are the later one's, if it names any."""
    placed = own if own.header or own.query else base
    if own.enabled is False and not base.where.startswith(BUILTIN):
        raise PolicyError(f"{own.where}: only a built-in's secret can be turned off")
    update: dict[str, object] = {"header": placed.header, "query": placed.query}
    update["optional"] = base.optional if own.optional is None else own.optional
    update["enabled"] = own.enabled if base.enabled is None or own.send_to else False
    return merge(base, own, []).model_copy(update=update)


def _approval(old: Approval, new: Approval) -> Approval:
    """A call waits if either says so, and for the shorter time."""
    when: Condition | None = None
    if old.when and new.when:  # on lines of their own, as either may end in a comment
        either = f"({old.when.expression}\n) || ({new.when.expression}\n)"
        is_same = old.when.expression == new.when.expression
        when = new.when if is_same else new.when.model_copy(update={"expression": either})
    return min(old, new, key=lambda approval: approval.timeout).model_copy(update={"when": when})


def _isolated(
    name: str, tool: Tool, base: PolicyFile, own: PolicyFile, warnings: list[str]
) -> Tool:
    """A tool's `isolate` replaces that of `every_tool` in its own file, and in no other."""
    for file in (base, own):
        general = file.every_tool.isolate
        if tool.isolate and general and not (name in file.tools and file.tools[name].isolate):
            told = warnings if file is base else []
            strictest = _both("isolate", general, tool.isolate, file, tool, told)
            tool = tool.model_copy(update={"isolate": strictest})
    return tool


def _both(name: str, old: Any, new: Any, base: Model, own: Model, warnings: list[str]) -> Any:
    if name in _LOOSE_TO_STRICT:
        strictest = max(old, new, key=_LOOSE_TO_STRICT[name].index)
        if strictest != new and name in own.model_fields_set:
            warnings.append(
                f"{own.where}: `{name}: {new}` has no effect; a base's stricter `{old}` wins"
            )
        return strictest
    if name == "undo" and False in (old, new):
        if old is not False:
            warnings.append(f"{own.where}: `undo: false` has no effect; a base turns it on")
        return old or new
    if name == "store_results" and False in (old, new):
        if new is not False:
            warnings.append(f"{own.where}: `store_results` has no effect; a base turns it off")
        return False
    if name == "sha256" and old != new:
        raise PolicyError(f"{own.where}: `sha256` differs from the pin at {base.where}; keep one")
    if name == "roles":
        roles = _roles(old, new, warnings)
        for role in new:
            if not any(role_names.covering(kept, [role]) for kept in roles):
                fate = "narrowed or shut out" if role_names.is_pattern(role) else "shut out"
                warnings.append(f"{own.where}: role `{role}` is {fate} by the list at {base.where}")
        return roles
    if name == "alerts":
        return alerts.merged(old, new, warnings)
    if name == "secrets" and isinstance(new, dict):
        return old | new | {key: _secret(old[key], new[key]) for key in new if key in old}
    if name == "args":
        return {key: old.get(key, []) + new.get(key, []) for key in {**old, **new}}
    if name == "tools":
        shared = {key: merge(old[key], new[key], warnings) for key in new if key in old}
        assert isinstance(base, PolicyFile) and isinstance(own, PolicyFile)
        tools = {**old, **new, **shared}
        return {key: _isolated(key, tool, base, own, warnings) for key, tool in tools.items()}
    if isinstance(new, Approval):
        return _approval(old, new)
    if isinstance(new, Model):
        return merge(old, new, warnings)
    if isinstance(new, list):
        joined = old + new
        return list(dict.fromkeys(joined)) if joined and isinstance(joined[0], str) else joined
    return new or old
