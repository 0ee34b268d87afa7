"""Which built-in policies fit what the runs did."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from agentwatch.authoring.history import History
from agentwatch.core.paths import beneath
from agentwatch.policy.binding.tools.coding_agents import agents_of

PYTHON, CREWAI, CODING = "builtin:python", "builtin:crewai", "builtin:coding"
MODEL_KEYS = "builtin:model-keys"

_CREWAI_FOLDER = "-packages/crewai/"
_CREWAI = _CREWAI_FOLDER + "__init__.py", _CREWAI_FOLDER + "__pycache__/__init__."
_DEVELOPMENT = frozenset({"git", "pip", "uv", "npm", "npx", "pytest", "tox", "make"})
_MOST_KEPT = 50_000
_ENOUGH = 2  # one of them alone is granted by name


def outline(history: History) -> History:
    """Without the reads that say nothing of these choices, so that the run is read once for all."""
    telling = (e for e in history.events() if e.op != "read" or _CREWAI_FOLDER in (e.path or ""))
    kept = list(islice(telling, _MOST_KEPT))
    return history if len(kept) == _MOST_KEPT else replace(history, events=lambda: iter(kept))


def framework(histories: Sequence[History]) -> str:
    paths = (e.path or "" for history in histories for e in history.events() if not e.errno)
    return CREWAI if any(sign in path for path in paths for sign in _CREWAI) else PYTHON


def agents(histories: Sequence[History]) -> list[str]:
    """The built-ins of the coding agents whose rules the runs had."""
    policies = (bound for history in histories for bound in history.policies.values())
    return sorted({base for bound in policies for base in agents_of(bound)})


def model_keys(histories: Sequence[History], others: Sequence[str]) -> list[str]:
    """That built-in, if the runs had it. Without it the next run would hold the keys."""
    policies = (bound for history in histories for bound in history.policies.values())
    had = any(each.rule.startswith(MODEL_KEYS) for bound in policies for each in bound.secrets)
    return [MODEL_KEYS] if had and not set(others) & set(agents(histories)) else []


def coding(histories: Sequence[History]) -> str | None:
    """Why `builtin:coding` fits, if it does: no list of files foresees the next edit and build."""
    programs: set[str] = set()
    edited = False
    for history in histories:
        for event in history.events():
            if event.call_uid is None or not event.took_effect:
                continue
            if event.op == "exec" and event.argv:
                programs |= _DEVELOPMENT & _started(event.argv)
            edited |= event.op == "write" and beneath(event.path or "", history.disk.cwd)
    if not edited or len(programs) < _ENOUGH:
        return None
    return (
        f"calls changed the working folder and ran {', '.join(sorted(programs))}."
        " It opens that folder, any program, loopback and package hosts to every tool"
    )


def _started(argv: list[str]) -> set[str]:
    """The program, or the script or module that an interpreter was given."""
    program, *words = (os.path.basename(word).rstrip("0123456789.") for word in argv[:3])
    if program not in ("python", "node"):
        return {program}
    return set(words[1:] if words[:1] == ["-m"] else words[:1])
