"""A run's secrets: the placeholders that it sees, and their values. Never written to a disk."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class HeldSecret:
    name: str
    placeholder: str
    value: str = field(repr=False)  # empty if a restart has lost it


class SecretTable:
    """A name has two entries if the environment and a file give it different values."""

    def __init__(self, held: Iterable[HeldSecret] = ()) -> None:
        self.held = tuple(held)
        self.names = frozenset(each.name for each in self.held)

    def of(self, name: str) -> list[HeldSecret]:
        return [each for each in self.held if each.name == name]

    def masked(self, text: str) -> str:
        """With each value's placeholder in its stead."""
        for each in sorted(self.held, key=lambda each: -len(each.value)):
            text = text.replace(each.value, each.placeholder) if each.value else text
        return text
