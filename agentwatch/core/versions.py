"""JSON objects that outlive the release that wrote them, and so name their format."""

from collections.abc import Callable, Sequence
from typing import Any

from agentwatch.core.errors import AgentwatchError

JsonObject = dict[str, Any]


class Versions:
    """The formats of one kind of object. The first migration turns format 1 into 2, and so on."""

    def __init__(self, migrations: Sequence[Callable[[JsonObject], JsonObject]]) -> None:
        self._migrations = migrations
        self.newest = len(migrations) + 1

    def upgrade(self, stored: JsonObject, what: str) -> JsonObject:
        """The object in the newest format, without its `format` key. `what` names it in errors."""
        fields = dict(stored)
        version = fields.pop("format", None)
        if type(version) is not int or version < 1:
            raise AgentwatchError(f"{what} is damaged: it does not name its format")
        if version > self.newest:
            raise AgentwatchError(
                f"{what} has format {version}, and this agentwatch reads up to {self.newest};"
                " upgrade agentwatch"
            )
        for migrate in self._migrations[version - 1 :]:
            fields = migrate(fields)
        return fields
