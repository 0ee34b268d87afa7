"""Is the store exactly what the holder of the key wrote?"""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from agentwatch.core.errors import AgentwatchError
from agentwatch.records import times
from agentwatch.records.values import Fields, fits_integer
from agentwatch.store import chain, hashing, schema
from agentwatch.store.chain import Head
from agentwatch.store.evidence import losses, walk
from agentwatch.store.evidence.checkpoints import Checkpoint
from agentwatch.store.evidence.losses import Losses
from agentwatch.store.evidence.walk import Broken
from agentwatch.store.formats.description import StoreFormat
from agentwatch.store.progress import Progress, silent

__all__ = ["Broken", "Verified", "verify"]

_MADE_BY_ANALYZE = ("sqlite_stat1", "sqlite_stat4")
_SHA256_HEX = re.compile("[0-9a-f]{64}")
_STEPS_BETWEEN_REPORTS = 1_000_000  # of SQLite's virtual machine


@dataclass
class Verified:
    head: Head
    records: int = 0
    events: int = 0
    prune: Fields = field(default_factory=dict)  # the newest, if there was one
    losses: Losses = field(default_factory=lambda: Losses({}, [], 0, 0))


def verify(
    db: sqlite3.Connection,
    key: str | None,
    kept: Sequence[Checkpoint] = (),
    *,
    bundle: bool = False,
    progress: Progress = silent,
) -> Verified:
    """Check everything, inside the caller's transaction. Raises Broken at the first fault.

    With no `key`, the one that the store names is used, which shows only that it is consistent.
    """
    with _expecting_damage(db):
        form = _check_objects(db)
        head = chain.read_head(db)
        if head is None or not fits_integer(head.seq):
            raise Broken("the chain's signed end is missing or malformed")
        if key not in (None, head.key):
            raise Broken(f"it names the key {head.key}, not the expected {key}")
        result = Verified(head, prune=_newest_prune(db))
        _check_chain(db, form, result, progress)
        # Otherwise anyone could swap the views for those of another format, or drop the newer ones.
        if head.signed_version() != form.version:
            raise Broken(
                f"the file claims format {form.version}, but was signed as format"
                f" {head.signed_version()}"
            )
        if result.prune.get("extract") and not bundle:
            raise Broken("this is an extract made for a bundle, not the whole store")
        for checkpoint in kept:
            _check_kept(db, result, checkpoint)
        _check_file(db, progress)
        result.losses = losses.of_store(db, head)
        return result


@contextmanager
def _expecting_damage(db: sqlite3.Connection) -> Iterator[None]:
    """A tampered file may hold text that is not UTF-8, or pages that SQLite cannot read."""
    db.text_factory = lambda raw: raw.decode("utf-8", "surrogateescape")
    try:
        yield
    except sqlite3.OperationalError:
        raise  # locked, or out of space: that says nothing about the evidence
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        raise Broken(f"the file is damaged: {error}") from None
    finally:
        db.text_factory = str


def _check_objects(db: sqlite3.Connection) -> StoreFormat:
    """The format that the file claims, if it has exactly that format's objects.

    A changed view or an added trigger would change what readers see, with no row touched.
    """
    try:
        form = schema.stated_format(db)
    except AgentwatchError as error:
        raise Broken(str(error)) from None
    stored = schema.stored_objects(db)
    for name, sql in stored:
        if name not in form.objects and name not in _MADE_BY_ANALYZE:
            raise Broken(f"`{name}` was added to the store's schema")
        if name in form.objects and sql != form.objects[name]:
            raise Broken(f"the definition of `{name}` was altered")
    if dropped := form.objects.keys() - dict(stored).keys():
        raise Broken(f"`{min(dropped)}` was dropped from the store's schema")
    return form


def _newest_prune(db: sqlite3.Connection) -> Fields:
    """The prune's record lies after its own cut, so the walk from that cut will check it."""
    for row in db.execute("SELECT * FROM prunes ORDER BY seq DESC LIMIT 1").fetchall():
        prune = _fields("prunes", row)
        sound = fits_integer(prune["through"]) and prune["through"] < prune["seq"]
        if not (sound and walk.is_marked("prunes", row) and _is_hash(prune["hash"])):
            raise walk.altered(db, "prunes", prune["seq"])
        return prune
    return {}


def _is_hash(value: object) -> bool:
    return isinstance(value, str) and bool(_SHA256_HEX.fullmatch(value))


def _fields(table: str, row: hashing.Row) -> Fields:
    return dict(zip(("seq", *schema.newest().tables[table].columns), row, strict=False))


def _check_chain(
    db: sqlite3.Connection, form: StoreFormat, result: Verified, progress: Progress
) -> None:
    head, prune = result.head, result.prune
    start = prune.get("through", 0)
    signed = head.is_signed_by(head.key)
    _check_carried(db, form, prune)
    steps = walk.Walk(
        db, form, start, bytes.fromhex(prune["hash"]) if prune else hashing.genesis(head.store)
    )
    # The last seq that a checkpoint's signature covers, and the end of the previous link.
    vouched, before = start, (steps.seq, steps.hash.hex())
    try:
        for found in steps.links(head.seq):
            for row in found.get("checkpoints", ()):
                point = Checkpoint.from_row(head.store, head.key, _fields("checkpoints", row))
                if (point.seq, point.hash) != before or not point.is_signed_by(head.key):
                    raise _rewritten(vouched + 1, row[0])
                vouched = point.seq
            before = (steps.seq, steps.hash.hex())
            progress("verifying", steps.seq - start, head.seq - start)
    except Broken as broken:
        if signed:
            raise
        raise Broken(f"{broken}; the chain's signed end was altered too", broken.seq) from None
    if not signed or before != (head.seq, head.hash):
        raise _rewritten(vouched + 1, head.seq)
    carried = [_count(db, table, start) for table in form.tables]
    result.records = head.seq - start + sum(carried)
    result.events = steps.events + _count(db, schema.EVENTS, start)


def _count(db: sqlite3.Connection, table: str, through: int) -> int:
    return int(db.execute(f"SELECT count(*) FROM {table} WHERE seq <= ?", (through,)).fetchone()[0])


def _rewritten(first: int, last: int) -> Broken:
    return Broken(
        f"no valid signature covers records {first} to {last}: they were rewritten,"
        " or what followed them was cut off",
        first,
    )


def _check_carried(db: sqlite3.Connection, form: StoreFormat, prune: Fields) -> None:
    through = prune.get("through", 0)
    digest = walk.carried_digest(db, form, through)
    if _count(db, "links", through):
        raise Broken("a link was inserted before the start of the chain")
    if not prune and any(_count(db, table, 0) for table in form.tables):
        raise Broken("a record was inserted before the start of the chain")
    if prune and digest != prune["carried"]:
        raise Broken(f"of the records up to {through} that a prune spared, one is gone or added")


def _check_kept(db: sqlite3.Connection, result: Verified, point: Checkpoint) -> None:
    head, through = result.head, result.prune.get("through", 0)
    name = f"the checkpoint of {times.show(point.time_ns)}"
    if not point.is_signed_by(head.key):
        raise Broken(f"{name} is not signed by this record's key: one of the two is not genuine")
    if point.store != head.store:
        raise Broken(f"{name} is of store {point.store}, and this is {head.store}")
    if point.seq > head.seq:
        raise Broken(
            f"records {head.seq + 1} to {point.seq} were cut off: {name} covers them", head.seq + 1
        )
    # A checkpoint is stored right after the records that it covers. The walk has checked that row.
    noted = db.execute("SELECT hash FROM checkpoints WHERE seq = ?", (point.seq + 1,)).fetchall()
    if noted == [(point.hash,)]:
        return
    if point.seq < through:
        raise Broken(
            f"{name} covers records up to {point.seq}, which are no longer here, and this record"
            " holds no note of it; compare with a later checkpoint"
        )
    linked = db.execute("SELECT hash FROM links WHERE seq = ?", (point.seq,)).fetchall()
    if [digest.hex() for (digest,) in linked] == [point.hash]:
        raise Broken(f"record {point.seq + 1}, which is {name}, was cut off", point.seq + 1)
    raise Broken(f"records up to {point.seq} are not the ones that {name} covers")


def _check_file(db: sqlite3.Connection, progress: Progress) -> None:
    """An index that disagrees with its table would hide rows from queries."""
    db.set_progress_handler(lambda: progress("checking the indexes", 0, 0), _STEPS_BETWEEN_REPORTS)
    try:
        (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    finally:
        db.set_progress_handler(None, 0)
    if verdict != "ok":
        raise Broken(f"the file is damaged: {' '.join(verdict.split())}")
