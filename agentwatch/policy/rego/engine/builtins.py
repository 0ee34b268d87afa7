"""Built-in functions on which regopy and OPA disagree, as OPA has them.

regopy keeps text with its JSON escapes, has no RE2, and orders values of two types by their
spelling. So `regex.match` would miss a word after a newline, and `"5000" <= 100` would hold.
"""

import functools
import ipaddress
import re
from collections.abc import Callable
from itertools import islice
from typing import Any

from agentwatch.policy.matching import expressions

PACKAGE = "agentwatch_builtins"
INPUT = "agentwatch_input"  # the plan makes it `input`, as regopy cannot compile `with input as`
QUESTION = "agentwatch asks "

_REFERENCE = re.compile(rb"\$(?:(\$)|(\w+)|\{(\w+)\})")
_SPACES = "".join(
    char for char in map(chr, range(0x3001)) if char.isspace() and char not in "\x1c\x1d\x1e\x1f"
)


def _matches(pattern: str, text: str, most: int = -1) -> list[Any]:
    """As in Go, an empty match does not count right after another match."""
    found, end = [], -1
    for match in expressions.regex(pattern, groups=True).finditer(text.encode()):
        if match.end() != end:
            found.append(match)
        end = match.end()
    return list(islice(found, None if most < 0 else most))


def _is_pattern(pattern: object) -> bool:
    try:
        return isinstance(pattern, str) and bool(expressions.regex(pattern))
    except ValueError:
        return False


def _replace(text: str, pattern: str, template: str) -> str:
    def group(match: Any, reference: re.Match[bytes]) -> bytes:
        name = reference[2] or reference[3]
        if not name:
            return b"$"
        index = int(name) if name.isdigit() else match.re.groupindex.get(name)
        return (index is not None and index <= match.re.groups and match[index]) or b""

    data, parts, done = text.encode(), [], 0
    for match in _matches(pattern, text):
        parts.append(data[done : match.start()])
        parts.append(_REFERENCE.sub(functools.partial(group, match), template.encode()))
        done = match.end()
    return b"".join([*parts, data[done:]]).decode()


def _split(pattern: str, text: str) -> list[str]:
    data, parts, start, end = text.encode(), [], 0, 0
    for match in _matches(pattern, text):
        end = match.start()
        if match.end():
            parts.append(data[start:end].decode())
        start = match.end()
    return parts if end == len(data) and (data or not pattern) else [*parts, data[start:].decode()]


def _substring(text: str, start: int, length: int) -> str:
    if start < 0:
        raise ValueError
    return text[start:] if length < 0 else text[start : start + length]


def _index(text: str, part: str) -> int:
    if not part:
        raise ValueError
    return text.find(part)


def _cidr_contains(outer: str, inner: str) -> bool:
    if "/" not in outer:
        raise ValueError
    wide, narrow = (ipaddress.ip_network(each + "", strict=False) for each in (outer, inner))
    return narrow[0] in wide and narrow[-1] in wide


def _each_letter(change: Callable[[str], str]) -> Callable[[str], str]:
    """Go changes the case of one letter into one letter."""
    return lambda text: "".join(new if len(new := change(old)) == 1 else old for old in text)


# For text with no backslash, regopy's own is right.
WITH_ESCAPES: dict[str, tuple[int, Callable[..., Any]]] = {
    "count": (1, len),
    "contains": (2, str.__contains__),
    "startswith": (2, str.startswith),
    "endswith": (2, str.endswith),
    "split": (2, lambda text, at: str.split(text, at + "") if at else list(text)),
    "replace": (3, str.replace),
    "trim_prefix": (2, str.removeprefix),
    "trim_suffix": (2, str.removesuffix),
}
ALWAYS: dict[str, tuple[int, Callable[..., Any]]] = {
    "indexof": (2, _index),
    "substring": (3, _substring),
    "lower": (1, _each_letter(lambda letter: letter.lower()[0])),
    "upper": (1, _each_letter(str.upper)),
    "trim": (2, lambda text, cut: str.strip(text, cut + "")),
    "trim_left": (2, lambda text, cut: str.lstrip(text, cut + "")),
    "trim_right": (2, lambda text, cut: str.rstrip(text, cut + "")),
    "trim_space": (1, lambda text: str.strip(text, _SPACES)),
    "regex.match": (
        2,
        lambda pattern, text: bool(expressions.regex(pattern).search(text.encode())),
    ),
    "regex.is_valid": (1, _is_pattern),
    "regex.find_n": (3, lambda *given: [match[0].decode() for match in _matches(*given)]),
    "regex.find_all_string_submatch_n": (
        3,
        lambda *given: [
            [(g or b"").decode() for g in (m[0], *m.groups())] for m in _matches(*given)
        ],
    ),
    "regex.replace": (3, _replace),
    "regex.split": (2, _split),
    "net.cidr_contains": (2, _cidr_contains),
}
_COMPARISONS = {"lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "order": lambda a, b: (a > b) - (a < b),
    **{name: function for name, (_, function) in (WITH_ESCAPES | ALWAYS).items()},
}
REPLACED = frozenset({*WITH_ESCAPES, *ALWAYS, *_COMPARISONS})

# regopy cannot call Python. So `ask` prints what it has no answer to, and is evaluated again.
_SHARED = f"""package {PACKAGE}

main := [value] if {{
    call := input.call
    answers := input.answers
    value := data.agentwatch.decision with data.agentwatch_answers as answers
        with data.{INPUT} as call
}}

spelt(value) := concat("", ["s", base64.encode(value)]) if is_string(value)
else := sprintf("n%v", [value]) if is_number(value)
else := "?"

ask(question) := value if {{
    found := answer(concat(" ", question))
    value := found.value
}}

answer(text) := found if {{
    key := crypto.sha256(text)
    found := data.agentwatch_answers[key]
}} else := {{}} if print("{QUESTION.strip()}", text)

plain(value) := false if {{
    is_string(value)
    contains(value, base64.decode("XA=="))
}} else := true

ranks := {{"null": 0, "boolean": 1, "number": 2, "string": 3, "array": 4, "object": 5, "set": 6}}

order(a, b) := ranks[type_name(a)] - ranks[type_name(b)] if type_name(a) != type_name(b)
else := ask(["order", spelt(a), spelt(b)]) if is_string(a)
else := -1 if a < b
else := 1 if a > b
else := 0
"""


def own_name(builtin: str) -> str:
    return "own_" + builtin.replace(".", "_")


def module(used: set[str]) -> str:
    """Rego that has a function in place of each of these built-ins."""
    lines = [_SHARED]
    for name in sorted(used & REPLACED):
        if name in _COMPARISONS:
            lines.append(f"{own_name(name)}(a, b) := order(a, b) {_COMPARISONS[name]} 0")
            continue
        given = "abc"[: (WITH_ESCAPES | ALWAYS)[name][0]]
        listed = ", ".join(given)
        head = f"{own_name(name)}({listed}) := "
        asked = f'ask(["{name}", {", ".join(f"spelt({each})" for each in given)}])'
        if name in WITH_ESCAPES:
            plain = "; ".join(f"plain({each})" for each in given)
            asked = f"{name}({listed}) if {{ {plain} }} else := {asked}"
        lines.append(head + asked)
    return "\n".join(lines) + "\n"
