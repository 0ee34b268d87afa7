"""The role that a request claims: by a header, or by how its system prompt begins."""

import re
from collections.abc import Collection

from agentwatch.analysis.threats.signals import shown, signal
from agentwatch.bridges.gateway.apis.exchange import Prompt
from agentwatch.policy.matching.role_names import entry_for
from agentwatch.records.call import Signal

MAX_ROLE = 256

_OPENING = re.compile(r"\s*You are\s+")
_ARTICLE = re.compile(r"(?:an?|the)\s+")
_END = re.compile(r"\s*(?:\.\s|\.?$|\n)")


def in_prompt(text: str, known: Collection[str]) -> str | None:
    """CrewAI begins with "You are ROLE. ". A role of the policy may itself hold a full stop."""
    opening = _OPENING.match(text)
    if not opening:
        return None
    rest = text[opening.end() : opening.end() + 2 * MAX_ROLE]
    article = _ARTICLE.match(rest)
    for start in (0, article.end()) if article else (0,):
        for role in sorted(known, key=len, reverse=True):
            if rest.startswith(role, start) and _END.match(rest, start + len(role)):
                return role
    return re.split(r"\.\s|\.$|\n", rest, maxsplit=1)[0].strip()[:MAX_ROLE] or None


def claimed(
    header: str | None, prompt: Prompt, known: Collection[str], earlier: str | None
) -> tuple[str | None, list[Signal]]:
    """The role, and a signal for each place that names another. `earlier` is the conversation's."""
    prompts = [in_prompt(text, known) for text in prompt.system]
    role = header or (prompts[0] if prompts else earlier if prompt.previous else None)
    others = {other: "a system prompt says" for other in prompts if entry_for(other, known)}
    if earlier:
        others[earlier] = "this conversation was earlier"
    return role, [
        signal("role_changed", f"the role is {shown(role)}, but {where} {shown(other)}")
        for other, where in others.items()
        if other != role
    ]
