"""What a format consists of, and how a later one may differ from it.

Every row of a chained table takes the next number of one sequence, `seq`, is never changed, and
ends in `mark`, a checksum that lets `verify` name the row. `links` holds the hash chain over
ranges of that sequence and `head` its signed end.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

_CHAIN = {
    "head": "CREATE TABLE head (store TEXT, key TEXT, seq INT, hash TEXT, time INT, state TEXT, "
    "signature TEXT)",
    "links": "CREATE TABLE links (seq INTEGER PRIMARY KEY, hash BLOB)",
}


@dataclass(frozen=True)
class ChainedTable:
    """A table's columns, and what `verify`, `prune` and `export --bundle` must know of its rows."""

    definition: str  # the columns between `seq` and `mark`, as SQL
    noun: str  # what `verify` calls a row
    # The columns with a run's or a call's number. A row is kept for as long as that run or call.
    run: str | None = None
    call: str | None = None
    time: str | None = None  # the column that `prune --older-than` reads
    # The columns with the seq of a shared row, such as a string, which is kept along with this one.
    shared: tuple[str, ...] = ()

    @cached_property
    def columns(self) -> dict[str, str]:
        """Each column's name and type."""
        return dict(map(str.split, self.definition.split(",")))


@dataclass(frozen=True)
class StoreFormat:
    version: int
    tables: Mapping[str, ChainedTable]  # their order is part of the hash
    indexes: Mapping[str, str]  # what follows `CREATE INDEX name ON`
    views: Mapping[str, str]  # what follows `CREATE VIEW name AS`

    @cached_property
    def objects(self) -> dict[str, str]:
        """Each object's name and the exact text that SQLite keeps for it."""
        tables = {
            name: f"CREATE TABLE {name} (seq INTEGER PRIMARY KEY, {table.definition}, mark INT)"
            for name, table in self.tables.items()
        }
        indexes = {name: f"CREATE INDEX {name} ON {on}" for name, on in self.indexes.items()}
        views = {name: f"CREATE VIEW {name} AS {select}" for name, select in self.views.items()}
        return {**_CHAIN, **tables, **indexes, **views}

    def extended(
        self,
        *,
        tables: Mapping[str, ChainedTable] = {},
        indexes: Mapping[str, str] = {},
        views: Mapping[str, str] = {},
    ) -> "StoreFormat":
        """The next format. It adds tables, and adds or replaces indexes and views."""
        if changed := tables.keys() & self.tables.keys():
            raise ValueError(
                f"the rows of `{min(changed)}` are hashed; put new columns in a new table"
            )
        return StoreFormat(
            self.version + 1,
            {**self.tables, **tables},
            {**self.indexes, **indexes},
            {**self.views, **views},
        )
