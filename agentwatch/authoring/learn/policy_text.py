"""The learned policy as a page of YAML. Recorded text is either quoted or made inert."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from agentwatch.authoring.learn import anchors, grants, requests, roles
from agentwatch.authoring.learn.needs import Evidence, Usage, is_key
from agentwatch.core.text import inert
from agentwatch.policy.bound import GUARD, BoundScope, BoundTool, FileRule, ScopeRule
from agentwatch.policy.judge.rulebook import role_name
from agentwatch.policy.language import load, yaml_writer
from agentwatch.policy.matching import role_names
from agentwatch.records.run import Run

_MAX_REVIEWED = 40
_MAX_COMMENT = 200


def write(evidence: Evidence, runs: Sequence[Run], templates: roles.Templates, pin: bool) -> str:
    return "".join(line + "\n" for line in _lines(evidence, runs, templates, pin))


def _comment(text: str) -> str:
    text, half = inert(text), _MAX_COMMENT // 2
    return "# " + (text if len(text) <= _MAX_COMMENT else f"{text[:half]}...{text[-half:]}")


def _lines(
    evidence: Evidence, runs: Sequence[Run], templates: roles.Templates, pin: bool
) -> Iterator[str]:
    ids = ", ".join(run.id for run in runs)
    yield _comment(f"Learned from run{'s' * (len(runs) > 1)} {ids}.")
    yield "# It grants what was done there, whether or not that was wise. Read it before use."
    yield "version: 1"
    yield f"extends: {yaml_writer.flow(evidence.bases)}"
    yield from _secrets(evidence)
    by_tool: dict[str | None, list[Usage]] = defaultdict(list)
    for usage in evidence.usages:
        by_tool[usage.call.tool if usage.call else None].append(usage)
    scopes = {"orchestrator": grants.of(by_tool.pop(None), evidence)}
    for key, note in (
        ("everywhere", "in and outside calls"),
        ("orchestrator", "outside calls"),
        ("every_tool", "in every call"),
    ):
        kept = _kept([getattr(bound, key) for bound in evidence.policies])
        if scope := {**scopes.get(key, {}), **kept}:
            yield ""
            yield from _scope(key, scope, 0, note)
    if by_tool:
        yield from ("", "tools:")
    entries = roles.entries(evidence, templates)
    for name, usages in sorted(by_tool.items()):
        count = f"{len(usages)} call{'s' * (len(usages) != 1)}"
        yield from _scope(str(name), _tool(str(name), usages, evidence, entries, pin), 1, count)
    yield from _generalised(evidence)
    yield from _review(evidence)


def _secrets(evidence: Evidence) -> Iterator[str]:
    """All that the runs had, used or not: one that is left out would enter the next run."""
    had = {each.name: each for bound in evidence.policies for each in bound.secrets}
    given = load.load_text(
        f"extends: {yaml_writer.flow(evidence.bases)}", "learn", "/"
    ).policy.secrets
    own: dict[str, Any] = {
        name: requests.declaration(each, lambda path: anchors.spell(evidence.namers[0].name(path)))
        for name, each in sorted(had.items())
        if name not in given or not each.rule.startswith(load.BUILTIN)
    }
    if had.keys() & given.keys():
        own |= dict.fromkeys(sorted(given.keys() - had.keys()), False)
    if own:
        yield from ("", "secrets:  # kept from the policy that it ran under")
        yield from (f"  {yaml_writer.flow({name: each})[1:-1]}" for name, each in own.items())


def _scope(key: str, scope: dict[str, Any], depth: int, note: str) -> Iterator[str]:
    indent = "  " * depth
    yield f"{indent}{yaml_writer.scalar(key)}:{'' if scope else ' {}'}  # {note}"
    for name, value in scope.items():
        if name == "args":
            yield f"{indent}  args:  # a call is granted only what it names"
            yield from (f"{indent}    {yaml_writer.flow({k: v})[1:-1]}" for k, v in value.items())
        elif name == "forbid":
            first, *rest = yaml_writer.lines(name, value, depth + 1)
            yield from (f"{first}  # kept from the policy that it ran under", *rest)
        elif name == "roles" and isinstance(value, dict):
            yield f"{indent}  roles:"
            for role, own in value.items():
                yield from _scope(role, own, depth + 2, "on top of the tool's")
        elif name == "background":
            yield f"{indent}  background: true  # it went on working after its call had ended"
        else:
            yield from yaml_writer.lines(name, value, depth + 1)


def _tool(
    name: str, usages: list[Usage], evidence: Evidence, entries: dict[str, str], pin: bool
) -> dict[str, Any]:
    calls = [usage.call for usage in usages if usage.call]
    earlier = [bound.tools[name] for bound in evidence.policies if name in bound.tools]
    by_role: dict[str, list[Usage]] = defaultdict(list)
    for usage, call in zip(usages, calls, strict=True):
        by_role[entries[role_name(call.role) or ""]].append(usage)
    kept = [tool.scope for tool in earlier]
    if all(map(is_key, by_role)):
        scopes = {entry: grants.of(own, evidence) for entry, own in sorted(by_role.items())}
        for entry, scope in scopes.items():
            scope.update(_kept(list(_role_scopes(entry, earlier))))
        tool = _shared(scopes)
        others = [role for role, entry in sorted(entries.items()) if entry not in scopes]
        if others := [role for role in others if role_names.entry_for(role, scopes)]:
            # These agents never used the tool, and a wildcard would let them in.
            tool["when"] = f"!(role in {json.dumps(others, ensure_ascii=False)})"
    else:  # a list of roles would shut out the calls that had none
        tool = grants.of(usages, evidence)
        kept += [scope for each in earlier for scope in (each.roles or {}).values()]
    for verb, rules in _kept(kept).get("forbid", {}).items():
        tool.setdefault("forbid", {}).setdefault(verb, []).extend(rules)
    if any(usage.outlived for usage in usages):
        tool["background"] = True
    hashes = {str(call.source and call.source.get("sha256")) for call in calls}
    if pin and len(hashes) == 1 and _is_hash(*hashes):
        tool["sha256"] = hashes.pop()
    elif pin:
        evidence.review[name, "a pin", "its calls do not all report one source hash"] += 1
    return tool


def _role_scopes(entry: str, earlier: list[BoundTool]) -> Iterator[BoundScope]:
    """Those that held for some role which the entry admits."""
    for tool in earlier:
        listed = tool.roles or {}
        own = role_names.covering(entry, listed)
        for other, scope in listed.items():
            narrower = role_names.is_pattern(entry) and role_names.covering(other, [entry])
            if other == own or narrower or role_names.overlap(entry, other):
                yield scope


def _is_hash(text: str) -> bool:
    return len(text) == 64 and not text.strip("0123456789abcdef")


def _shared(by_role: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """What every role needs goes to the tool."""
    first, *others = by_role.values()
    if all(other == first for other in others):
        return {"roles": list(by_role), **first}
    common: dict[str, list[Any]] = {}
    for verb, rules in list(first.get("allow", {}).items()):
        for rule in [rule for rule in rules if not (isinstance(rule, str) and rule[0] == "{")]:
            if all(rule in other.get("allow", {}).get(verb, ()) for other in others):
                common.setdefault(verb, []).append(rule)
    for scope in by_role.values():
        left = {
            verb: [rule for rule in rules if rule not in common.get(verb, ())]
            for verb, rules in scope.pop("allow", {}).items()
        }
        if any(left.values()):
            scope["allow"] = {verb: rules for verb, rules in left.items() if rules}
    return {**({"allow": common} if common else {}), "roles": by_role}


def _kept(scopes: list[BoundScope]) -> dict[str, Any]:
    """The forbids that the operator wrote. Without them, folding could grant what they cover."""
    forbid: dict[str, list[Any]] = {}
    for scope in scopes:
        for rule in scope.written_rules():
            if rule.forbid and rule.rule != GUARD and "builtin:credentials:" not in rule.rule:
                own = forbid.setdefault(rule.verb, [])
                if _as_written(rule) not in own:
                    own.append(_as_written(rule))
    return {"forbid": forbid} if forbid else {}


def _as_written(rule: ScopeRule) -> Any:
    if not isinstance(rule, FileRule) or not (rule.excepts or rule.args is not None):
        return rule.text
    written = {"program" if rule.verb == "exec" else "path": rule.text, "args": rule.args}
    return {key: v for key, v in {**written, "except": rule.excepts}.items() if v}


def _generalised(evidence: Evidence) -> Iterator[str]:
    if evidence.generalised:
        yield from ("", "# GENERALISED. These rules allow more than the runs did.")
    for rule, why in sorted(evidence.generalised.items()):
        yield _comment(f"- {rule}: {why}")


def _review(evidence: Evidence) -> Iterator[str]:
    entries = list(evidence.review.items())
    if entries:
        yield ""
        yield "# REVIEW. These are not granted. Trying a forbidden one gets the process killed;"
        yield "# with `on_forbidden: deny` it gets an error, and may carry on."
    for (who, what, why), count in entries[:_MAX_REVIEWED]:
        yield _comment(f"- {who}: {what}{f' x{count}' * (count > 1)} ({why})")
    if len(entries) > _MAX_REVIEWED:
        yield f"# and {len(entries) - _MAX_REVIEWED} more, which `agentwatch policy simulate` lists"
