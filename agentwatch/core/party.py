"""Whom a call is made for."""

import hashlib
from typing import NamedTuple

MAX_NAME = 256


class Party(NamedTuple):
    session: str | None = None
    user: str | None = None

    @classmethod
    def of(cls, session: object = None, user: object = None) -> "Party":
        """From ids of any type, such as numbers and UUIDs. An empty one is none."""
        return cls(_name(session), _name(user))

    def over(self, other: "Party") -> "Party":
        """With the other's names where this has none."""
        return Party(self.session or other.session, self.user or other.user)


NOBODY = Party()


def _name(given: object) -> str | None:
    """A long one is cut, and ends in its hash so that it stays apart from others."""
    text = "" if given is None else str(given)
    if len(text) <= MAX_NAME:
        return text or None
    digest = hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]
    return f"{text[: MAX_NAME - len(digest) - 1]}#{digest}"
