"""The store's formats: making a file, migrating one, and reading an older one as it is."""

import sqlite3

from agentwatch.core.errors import AgentwatchError
from agentwatch.store.formats import format_1, format_2
from agentwatch.store.formats.description import StoreFormat

APPLICATION_ID = 0x41475754  # "AGWT"
EVENTS = "event_rows"

# Every format that a release has written, oldest first. Each extends the one before it.
FORMATS = [format_1.FORMAT, format_2.FORMAT]


def newest() -> StoreFormat:
    return FORMATS[-1]


def numbered(version: int) -> StoreFormat:
    if not 1 <= version <= len(FORMATS):
        raise AgentwatchError(
            f"the store has format {version}, and this agentwatch reads 1 to {len(FORMATS)};"
            " upgrade agentwatch"
        )
    return FORMATS[version - 1]


def stated_version(db: sqlite3.Connection) -> int:
    """The format that the file claims. Only the signed head shows whether the claim is true."""
    return int(db.execute("PRAGMA main.user_version").fetchall()[0][0])


def stated_format(db: sqlite3.Connection) -> StoreFormat:
    return numbered(stated_version(db))


def stored_objects(db: sqlite3.Connection) -> list[tuple[str, str]]:
    """The name and the SQL of everything in the file."""
    return db.execute("SELECT name, sql FROM main.sqlite_master").fetchall()


def create(db: sqlite3.Connection) -> None:
    for statement in newest().objects.values():
        db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {newest().version}")


def migrate(db: sqlite3.Connection, old: StoreFormat) -> None:
    """Bring the file to the newest format, inside the caller's transaction. No row is touched."""
    new, stored = newest(), dict(stored_objects(db))
    set_stand_ins(db, new)
    for name, statement in new.objects.items():
        if statement == old.objects.get(name):
            continue
        # Replacing an object that someone has altered would wipe out the trace of that.
        if stored.get(name) != old.objects.get(name):
            raise AgentwatchError(
                f"cannot bring the store to format {new.version}: `{name}` is not as format"
                f" {old.version} has it; see `agentwatch verify`"
            )
        if name in stored:
            db.execute(f"DROP {'VIEW' if name in old.views else 'INDEX'} {name}")
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {new.version}")


def set_stand_ins(db: sqlite3.Connection, actual: StoreFormat) -> None:
    """Make a file of this format look like the newest, to this connection only.

    SQLite looks for a name among the TEMP objects first. A table that the file lacks becomes an
    empty view, so that writing to it is an error and not a silent loss.
    """
    for (name,) in db.execute("SELECT name FROM temp.sqlite_master WHERE type = 'view'").fetchall():
        db.execute(f"DROP VIEW temp.{name}")
    if actual is newest():
        return
    for name, table in newest().tables.items():
        if name not in actual.tables:
            columns = ", ".join(f"NULL AS {each}" for each in ("seq", *table.columns, "mark"))
            db.execute(f"CREATE TEMP VIEW {name} AS SELECT {columns} WHERE 0")
    for name, select in newest().views.items():
        db.execute(f"CREATE TEMP VIEW {name} AS {select}")
