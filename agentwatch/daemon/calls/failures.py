"""Whether a call's breaches can explain a failure, so that the model should hear of them.

Programs shrug off many refusals, such as that of a cache. A warning under a good result only makes
a model distrust it. But many tools return their errors as text, so the result is looked at too.
"""

import os
import re
from collections.abc import Sequence

from agentwatch.core.client import Breach, CallOutcome

_EDGE = 200  # characters at each end of a result, where a tool says how it went
_NOTHING = ("", "null", "none", "false", "[]", "{}")
# How C libraries and runtimes word a refusal.
_REFUSAL = re.compile(
    r"permission ?(denied|error)|not permitted|read-only file system|access.?denied"
    r"|\be(acces|perm|rofs|notfound|ai_again)\b|resource busy|name resolution|not resolve"
    r"|service not known|name_not_resolved|no such host|unknownhost|traceback \(most"
)
_FAILURE = re.compile(
    r"(error|exception)s?\b|\b(fail(ed|ure)?|fatal|denied|refused|blocked|forbidden|killed"
    r"|unable|unavailable|unreachable|cannot|can't|could ?n[o']t|timed out|not (found|allowed))\b"
    r"|\b(exit(ed)?( with)?|return)[ _]?(code|status)?\W{1,4}[1-9]|\b(ok|success)\W{1,4}false"
)
_NO_FAILURE = re.compile(
    r"\b(no|0|without) (errors?|fail\w+)|(errors?|failed)\W? ?[:=] ?(null|none|false|0|\[]|\"\")"
)


def can_explain(breaches: Sequence[Breach], outcome: CallOutcome | None, result: object) -> bool:
    """A caller that shows no result has to judge that for itself, so it is told."""
    if outcome != "returned" or not isinstance(result, str):
        return bool(breaches)
    if any(each["outcome"] == "killed" or _is_named(each["target"], result) for each in breaches):
        return True
    text = result.strip().lower()
    edges = _NO_FAILURE.sub("", f"{text[:_EDGE]}\n{text[-_EDGE:]}")
    failed = text in _NOTHING or _REFUSAL.search(text) or _FAILURE.search(edges)
    return bool(breaches and failed)


def _is_named(target: str, result: str) -> bool:
    """A path's last name or a host will do, unless it could be any word."""
    is_path = target.startswith("/")
    short = os.path.basename(target) if is_path else target.rpartition(":")[0]
    return (is_path and target != "/" and target in result) or ("." in short and short in result)
