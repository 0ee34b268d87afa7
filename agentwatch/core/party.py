"""Whom a call is made for."""

from typing import NamedTuple

MAX_NAME = 256


class Party(NamedTuple):
    session: str | None = None
    user: str | None = None

    @classmethod
    def of(cls, session: object = None, user: object = None) -> "Party":
        """From ids of any type, such as numbers and UUIDs. An empty one is none."""
        return cls(*(None if each is None else str(each) or None for each in (session, user)))

    def over(self, other: "Party") -> "Party":
        """With the other's names where this has none."""
        return Party(self.session or other.session, self.user or other.user)


NOBODY = Party()
