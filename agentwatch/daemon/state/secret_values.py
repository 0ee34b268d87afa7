"""A run's secrets: the placeholders that it sees, and their values. Never written to a disk."""

import json
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentwatch.core.errors import AgentwatchError


@dataclass(frozen=True)
class HeldSecret:
    name: str
    placeholder: str
    value: str = field(repr=False)  # empty if a restart has lost it


class SecretTable:
    """A name has two entries if the environment and a file give it different values."""

    def __init__(
        self, held: Iterable[HeldSecret] = (), holder: Sequence[Any] | None = None
    ) -> None:
        self.holder = holder  # a supervisor's pid, its descriptor, and a mark that is to be there
        self.held = tuple(held)
        self.names = frozenset(each.name for each in self.held)

    @classmethod
    def fetched(cls, holder: Sequence[Any] | None) -> "SecretTable":
        """From the file in memory that the run's supervisor keeps open."""
        if not holder:
            return cls()
        pid, fd, mark = holder
        path = f"/proc/{pid}/fd/{fd}"
        try:
            if os.readlink(path).startswith("/memfd:agentwatch") and stat.S_ISREG(
                os.stat(path).st_mode
            ):
                with open(path, "rb") as file:
                    kept = json.load(file)
                if kept["mark"] == mark:
                    return cls((HeldSecret(*each) for each in kept["held"]), holder)
        except (OSError, ValueError, KeyError, TypeError):
            pass
        raise AgentwatchError("the run's supervisor no longer has the values of its secrets")

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "SecretTable":
        try:
            return cls.fetched(stored.get("holder"))
        except AgentwatchError:
            return cls(HeldSecret(name, os.urandom(16).hex(), "") for name in stored["names"])

    def stored(self) -> dict[str, Any]:
        return {"names": sorted(self.names), "holder": self.holder}

    @property
    def is_lost(self) -> bool:
        return not all(each.value for each in self.held)

    def of(self, name: str) -> list[HeldSecret]:
        return [each for each in self.held if each.name == name]

    def masked(self, text: str) -> str:
        """With each value's placeholder in its stead."""
        for each in sorted(self.held, key=lambda each: -len(each.value)):
            text = text.replace(each.value, each.placeholder) if each.value else text
        return text
