"""Values that load, but were hardly meant. Only the file shows them: the model has lost them."""

import re
from collections.abc import Iterator
from typing import Any

from agentwatch.policy.language.yaml_reader import YamlText
from agentwatch.policy.mistakes import quote

# Left empty, these lose nothing that their author could be counting on.
_HEADINGS = {"description", "everywhere", "orchestrator", "every_tool", "tools", "allow", "expect"}
_HEADINGS |= {"alerts"}
_CHOICES = {"roles", "allowed_values", "within"}
_CHECKS = {"args", "parameters"}
_LISTS_OF_WORDS = {"roles", "allowed_values", "taints", "refuses", "tools", "by", "not_by"}
_PADDED_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+0")


def of_key(key: str, word: str, value: Any) -> Iterator[str]:
    """`word` is the key as the language spells it."""
    where = getattr(key, "where", "")
    if value is None and word in _CHOICES:
        if word != "roles":  # that is told of the merged list
            yield f"{where}: `{key}` has no value, so no argument passes; fill it in or remove it"
    elif value is None and word not in _HEADINGS:
        yield f"{where}: `{key}` has no value, so it has no effect; fill it in or remove it"
    elif word in _LISTS_OF_WORDS and _is_plain(value) and "," in value:
        yield f"{where}: {quote(value)} is one value; write a list as `[a, b]`, or quote it"
    elif word in _CHECKS and isinstance(value, dict):
        for name, checks in value.items():
            if any(map(_is_empty, checks if checks and isinstance(checks, list) else [checks])):
                yield f"{name.where}: the argument {quote(name)} has an empty check, so all passes"
    elif word == "allowed_values":
        for item in value if isinstance(value, list) else [value]:
            if _is_plain(item) and _PADDED_NUMBER.fullmatch(item):
                yield (
                    f"{item.where}: {quote(item)} is a number, so `{float(item)}` passes too;"
                    " quote it if the text is meant"
                )


def _is_plain(value: Any) -> bool:
    return isinstance(value, YamlText) and value.plain


def _is_empty(check: Any) -> bool:
    return not check or check == "~"
