"""Roles that are filled in from a template, such as CrewAI's `{topic} Researcher`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from agentwatch.authoring.history import History
from agentwatch.authoring.learn.needs import Evidence, head_of
from agentwatch.core.paths import beneath
from agentwatch.policy.judge.rulebook import role_name
from agentwatch.policy.matching import role_names

Templates = dict[str, str]  # each role that the agent's files define, as an entry; and its file

_SOURCES = (".py", ".yaml", ".yml", ".json", ".toml")
_MAX_SOURCES, _MAX_BYTES, _MAX_COMPARED = 200, 256 * 1024, 200
_BYTECODE = re.compile(r"__pycache__/([^/.]+)\.[^/]*\.pyc$")
_DEFINITION = re.compile(
    r"""(?i)role["']?[ \t]*[:=][ \t]*(?:[>|][+-]?\s+)?"""
    r"""(?:f?"([^"\n]{1,256})"|f?'([^'\n]{1,256})'|([^\n]{1,256}))"""
)
_FIELD = re.compile(r"\{[^{}]*\}")


def templates(histories: Sequence[History]) -> Templates:
    """The record has only the roles as they were filled in, so this reads the agent's files."""
    found: Templates = {}
    for history in histories:
        if not any(call.role for call in history.calls.values()):
            continue
        for path in list(dict.fromkeys(_sources(history)))[:_MAX_SOURCES]:
            text = head_of(path, _MAX_BYTES).decode(errors="replace")
            for groups in _DEFINITION.findall(text):
                parts = _FIELD.split("".join(groups).strip())
                if any(map(str.isalpha, "".join(parts))):
                    entry = "*".join(map(role_names.escape, parts))
                    found.setdefault(entry, os.path.basename(path))
    return found


def _sources(history: History) -> Iterator[str]:
    """What the orchestrator read of its own project, and no call wrote."""
    events = [e for e in history.events() if e.op in ("read", "write") and not e.errno]
    written = {event.path for event in events if event.op == "write"}
    command = [history.resolve(word) for word in history.run.command if word.endswith(".py")]
    folders = {history.disk.cwd, *map(os.path.dirname, command)}
    for path in (*command, *(event.path or "" for event in events if event.call_uid is None)):
        path = _BYTECODE.sub(r"\1.py", path)
        own = any(beneath(path, folder) for folder in folders) and "-packages/" not in path
        if own and path.endswith(_SOURCES) and path not in written:
            yield path


def entries(evidence: Evidence, defined: Templates) -> dict[str, str]:
    """The entry under `roles` for each role that made a call."""
    runs: dict[str, set[str]] = defaultdict(set)
    tools: dict[str, set[str]] = defaultdict(set)
    for usage in evidence.usages:
        if usage.call:
            role = role_name(usage.call.role) or ""
            runs[role].add(usage.run)
            tools[role].add(usage.call.tool)
    found = {role: role_names.escape(role) for role in runs}
    undefined = []
    for role in sorted(runs):
        entry = role_names.entry_for(role, defined)
        if entry is None:
            undefined.append(role)
        elif role_names.is_pattern(entry):
            found[role] = entry
            evidence.generalised.setdefault(entry, f"a role's template in {defined[entry]}")
    inferred = {}
    for one, other in combinations(undefined[:_MAX_COMPARED], 2):
        # Two roles of one run are two agents, and so are two with no tool in common.
        alike = not runs[one] & runs[other] and tools[one] & tools[other]
        if alike and (entry := _common(one, other)):
            inferred[entry] = f"a role that differs between runs, from {one} and {other}"
    for role in undefined:
        # The loosest pattern, since two topics may also share a word.
        fitting = [entry for entry in inferred if role_names.entry_for(role, [entry])]
        lasting = len(runs[role]) == len(evidence.namers)
        if fitting and not lasting:
            found[role] = entry = min(fitting, key=role_names.rank)
            evidence.generalised.setdefault(entry, inferred[entry])
    return found


def _common(one: str, other: str) -> str | None:
    """The words that both begin and end with, around a wildcard."""
    first, second = one.split(" "), other.split(" ")
    head = _shared_words(first, second)
    tail = _shared_words(first[len(head) :][::-1], second[len(head) :][::-1])[::-1]
    kept = len(head) + len(tail)
    if not any(map(str.isalpha, "".join(head + tail))) or kept >= min(len(first), len(second)):
        return None
    return " ".join([*map(role_names.escape, head), "*", *map(role_names.escape, tail)])


def _shared_words(first: list[str], second: list[str]) -> list[str]:
    pairs = list(zip(first, second, strict=False))
    return first[: next((n for n, (a, b) in enumerate(pairs) if a != b), len(pairs))]
