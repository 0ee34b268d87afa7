"""What the four kinds of record share: their JSON form, and the exact values behind shown ones."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from agentwatch.records import values

R = TypeVar("R", bound="Record")
_EXACT = "_b64"
_DEFAULTS: dict[type, dict[str, Any]] = {}


@dataclasses.dataclass(slots=True, kw_only=True)
class Record:
    """Its text is fit to store and to print as JSON. `exact` gives it back as the agent had it."""

    kind: ClassVar[str]  # "run", "call", "event" or "incident"
    # Fields that the JSON form has only when they differ from their default.
    sparse: ClassVar[frozenset[str]] = frozenset()

    # Stored fields that have no attribute: the `NAME_b64` twins, and any that a later release adds.
    more: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls: type[R], data: Mapping[str, Any]) -> R:
        known = _defaults(cls)
        if data.keys() <= known.keys():
            return cls(**data)
        more = {name: value for name, value in data.items() if name not in known}
        return cls(**{name: data[name] for name in data.keys() & known.keys()}, more=more)

    def to_json(self) -> dict[str, Any]:
        """The fields that docs/records.md promises."""
        data = {}
        for name, default in _defaults(type(self)).items():
            value = getattr(self, name)
            if value is not default or name not in self.sparse:
                data[name] = value
        return data | self.more if self.more else data

    def exact(self: R) -> R:
        """With paths, arguments and names as they were given, such as bytes that are not UTF-8."""
        names = [name.removesuffix(_EXACT) for name in self.more if name.endswith(_EXACT)]
        if not names:
            return self
        data, known = self.to_json(), _defaults(type(self))
        given = {name: values.exact(data, name) for name in names if name in known}
        more = {name: v for name, v in self.more.items() if name.removesuffix(_EXACT) not in given}
        return dataclasses.replace(self, **given, more=more)


def _defaults(kind: type[Record]) -> dict[str, Any]:
    if kind not in _DEFAULTS:
        fields = dataclasses.fields(kind)
        _DEFAULTS[kind] = {each.name: each.default for each in fields if each.name != "more"}
    return _DEFAULTS[kind]
