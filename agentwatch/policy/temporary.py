"""`${tmp}` stands for what a run has made in the machine's temporary folders.

Rules know it as RUN_TMP. Such a file has a second name there, by which it is judged if no rule
speaks of its real path. `ebpf/temporary.h` tracks what the run has made.
"""

from collections.abc import Iterable

from agentwatch.core.layout import RUN_TMP
from agentwatch.core.paths import beneath
from agentwatch.policy.bound import Bound
from agentwatch.policy.matching.index import path_matcher


def folder_of(path: str, folders: Iterable[str]) -> str | None:
    return max((folder for folder in folders if beneath(path, folder)), key=len, default=None)


def alias(path: str, folder: str | None) -> str | None:
    """The second name of a path that the run has made in that folder."""
    return None if folder is None else RUN_TMP + path[len(folder) :]


def needs_private_folder(bound: Bound) -> bool:
    """Whether TMPDIR has to be RUN_TMP itself, for the policy to mean what it says."""
    for _, scope in bound.scopes():
        named = [path for check in scope.checks for path in check.paths or ()]
        for rule in scope.files:
            if rule.forbid and rule.verb in ("read", "write"):
                matcher = path_matcher(rule.patterns, rule.excepts)
                if any(matcher.matches(f"{folder}/a") for folder in bound.temporary):
                    return True
            named += rule.roots if rule.forbid else ()
        if any(beneath(path, RUN_TMP) for path in named):
            return True
    return False
