"""Forbids on a program's arguments that the same command, typed another way, gets past."""

import os
import re
from collections.abc import Iterator, Sequence

from agentwatch.policy.language import models, yaml_writer
from agentwatch.policy.mistakes import quote
from agentwatch.policy.pitfalls import foreign, rules

_ANY = "**"
_JOINED_FLAGS = re.compile(r"-[A-Za-z]{2,3}")


def find(policy: models.PolicyFile) -> Iterator[str]:
    for side, _, text, rule in rules.written(policy):
        listed = getattr(rule, "args", None) or []
        for words in listed:
            problem = _misspelt(words) if side in ("forbid", "alert") else None
            if words[:1] == [os.path.basename(text)]:
                problem = "match nothing: they start after the program's name"
            elif side in ("forbid", "alert") and words and not problem:
                problem = _evaded(text, words, listed)
            if problem:
                shown = quote(yaml_writer.flow(words))
                yield f"{rule.where}: the arguments {shown} of {quote(text)} {problem}"


def _misspelt(words: Sequence[str]) -> str | None:
    spelt = [word for word in words if word != _ANY]
    why = next(filter(None, map(foreign.in_argument, spelt)), None)
    if not why and len(spelt) == 1 and " " in spelt[0] and spelt[0][0] != "*":
        why = "each argument is an item of its own"
    return why and f"match nothing: {why}"


def _evaded(program: str, words: list[str], listed: list[list[str]]) -> str | None:
    # At either end a lone `*` was meant as a shell's: for any arguments, and not for just one.
    ends = (0, len(words) - 1) if set(words) - {"*", _ANY} else ()
    meant = [_ANY if word == "*" and at in ends else word for at, word in enumerate(words)]
    loose = _loosened(meant)
    if loose != words and loose not in listed:
        spelt = [word for word in meant if word != _ANY]
        if words[0] != _ANY:
            options = ["-C", "."] if os.path.basename(program) == "git" else ["OPTION"]
            example = [*options, *spelt]
        elif words[-1] != _ANY:
            example = [*spelt, "MORE"]
        else:
            example = [spelt[0], "OPTION", *spelt[1:]]
        return (
            f"do not match {quote(' '.join([program, *example]))}; write"
            f" {quote(yaml_writer.flow(loose))}, or allow only the arguments that are needed"
        )
    flags = next(filter(_JOINED_FLAGS.fullmatch, words), None)
    if flags and len(listed) == 1:
        return (
            f"do not match `-{flags[:0:-1]}` or `-{' -'.join(flags[1:])}`; list each spelling,"
            " or allow only the arguments that are needed"
        )
    return None


def _loosened(words: list[str]) -> list[str]:
    """With room for other arguments everywhere but between an option and its value."""
    loose = [] if words[0] == _ANY else [_ANY]
    for word, after in zip(words, [*words[1:], None], strict=True):
        loose.append(word)
        has_value = word.startswith("-") and after is not None and not after.startswith("-")
        if _ANY not in (word, after) and not has_value:
            loose.append(_ANY)
    return loose
