"""What the link sends, and the orders that it gets back. `native/orders.h` is the other end."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from agentwatch.core import landlock
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.text import inert

MAX_REQUEST = 64 << 20


class LinkRequest(NamedTuple):
    name: str  # the path by which the link was started
    tid: int
    argv: list[str]
    env: dict[str, str]
    stdin: bytes


class LinkEnding(NamedTuple):
    uid: str
    status: int  # as `wait` gives it


def parse(data: bytes) -> LinkRequest | LinkEnding:
    """Words that each end in a NUL. A list has its length before it."""
    try:
        name, first, second, rest = data.split(b"\0", 3)
        if name == b"end":
            return LinkEnding(first.decode(), int(second))
        *argv, count, rest = rest.split(b"\0", int(second) + 1)
        *entries, stdin = rest.split(b"\0", int(count))
        env = dict(os.fsdecode(entry).partition("=")[::2] for entry in entries)
        return LinkRequest(os.fsdecode(name), int(first), [*map(os.fsdecode, argv)], env, stdin)
    except (ValueError, OverflowError):
        raise AgentwatchError("the link's request is malformed") from None


class Orders:
    """Each is a letter and a text."""

    def __init__(self) -> None:
        self._words = [""]

    def packed(self) -> bytes:
        return b"".join(os.fsencode(word) + b"\0" for word in (*self._words, "."))

    def output(self, text: str) -> "Orders":
        return self._add("o", text)

    def say(self, text: str) -> "Orders":
        return self._add("e", "\n".join(map(inert, text.split("\n"))) + "\n")

    def exit(self, status: int) -> "Orders":
        return self._add("x", str(status))

    def start(
        self, program: str, argv: Sequence[str], env: Mapping[str, str], cwd: str | None = None
    ) -> "Orders":
        self._add("p", program)._add("a", *argv)._add("d", *filter(None, [cwd]))
        return self._add("v", *(f"{name}={value}" for name, value in env.items()))

    def try_each(self, programs: Sequence[str], closes_descriptors: bool) -> "Orders":
        """For `native/call.c`: more programs, each for when those before it do not start."""
        return self._add("p", *programs)._add("f", *[""] * closes_descriptors)

    def in_call(self, token: Sequence[int], uid: str | None) -> "Orders":
        """With a `uid`, the link reports the program's end as the call's."""
        return self._add("t", f"{token[0]} {token[1]}")._add("u", *filter(None, [uid]))

    def confine(self, trees: Iterable[landlock.Tree], *, own: bool, lonely: bool) -> "Orders":
        """As `landlock.ruleset` does. `own`: it only repeats the policy. `lonely`: the program
        may signal only the processes that it starts."""
        trees = list(trees)
        self._add("l", "{} {}".format(*landlock.attributes(trees, scope_signals=lonely)))
        for path, rights in trees:
            masks = "{} {} ".format(*landlock.masks(rights))
            self._add("r", masks + path)
            self._add("R", *(masks + folder for folder in landlock.stand_ins(path, rights)))
        return self._add("L", str(landlock.OWN_RULESET if own else 0))

    def _add(self, letter: str, *texts: str) -> "Orders":
        self._words += (letter + text for text in texts)
        return self
