"""Evidence in one file: a copy of the store, followed by a line that signs every byte of it.

SQLite ignores what follows its last page, so a bundle can be queried as it is.
"""

import json
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from typing import BinaryIO

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.store import database, hashing, keys
from agentwatch.store.chain import Chain
from agentwatch.store.evidence import cutting
from agentwatch.store.evidence.checkpoints import Checkpoint
from agentwatch.store.evidence.verify import Broken, Verified, verify
from agentwatch.store.progress import Progress, silent
from agentwatch.store.query.reader import Reader

_SQLITE = b"SQLite format 3\0"
_MARKER = b"\nagentwatch bundle "
_LONGEST_SEAL = 512
_CHUNK = 1 << 20


@contextmanager
def made(
    layout: Layout, run: str | Sequence[str] | None = None, progress: Progress = silent
) -> Iterator[tuple[BinaryIO, Verified]]:
    """A bundle of the store or some runs, in a temporary file. Raises Broken rather than sign."""
    with Reader(layout) as reader, tempfile.TemporaryDirectory(dir=layout.root) as folder:
        signer = keys.Signer(layout)
        names = [run] if isinstance(run, str) else run or ()
        numbers = sorted({reader.selection(run=name).run or 0 for name in names})
        path = folder + "/bundle"
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = OFF")
            progress("copying", 0, 0)
            reader.db.backup(db)
            db.execute("PRAGMA journal_mode = DELETE")
            with database.transaction(db):
                verified = verify(db, signer.public, progress=progress)
            if numbers:
                chain = Chain(db, signer, layout.store)
                with chain.extending():
                    plan = cutting.plan_extract(db, chain.seq, numbers)
                    ids = ", ".join(reader.run_by_number(number).id for number in numbers)
                    reason = f"only run{'s' if numbers[1:] else ''} {ids}"
                    cutting.apply(chain, plan, reason, extract=True)
                with database.transaction(db):
                    verified = verify(db, signer.public, bundle=True, progress=progress)
            progress("packing", 0, 0)
            db.execute("VACUUM")  # so that nothing removed lingers in a free page
        with open(path, "r+b") as file:
            digest = _digest(file, os.path.getsize(path), progress)
            file.write(_seal(digest, signer.public, signer.sign(_statement(digest))))
            file.seek(0)
            yield file, verified


def verify_bundle(
    path: str, key: str | None, kept: Sequence[Checkpoint] = (), progress: Progress = silent
) -> Verified:
    try:
        with open(path, "rb") as file:
            sealer, problem = _read_seal(file, path, progress)
    except OSError as error:
        raise AgentwatchError(f"cannot read the bundle {path}: {error.strerror or error}") from None
    try:
        # This goes on after a bad seal, to name the record that was changed if one was.
        with (
            database.explained(path),
            closing(database.open_to_read(os.path.abspath(path), frozen=True)) as db,
        ):
            verified = verify(db, key or sealer, kept, bundle=True, progress=progress)
    except AgentwatchError as error:
        if problem is None:
            raise
        raise Broken(f"{problem} ({error})") from None
    if problem is None and sealer != verified.head.key:
        problem = "the bundle was signed again with another key"
    if problem:
        raise Broken(problem)
    return verified


def _read_seal(file: BinaryIO, path: str, progress: Progress) -> tuple[str | None, str | None]:
    """The key that signed the file, or what is wrong with its signature."""
    is_sqlite = file.read(len(_SQLITE)) == _SQLITE
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _LONGEST_SEAL))
    _, marker, line = file.read().rpartition(_MARKER)
    if not marker:
        if not is_sqlite:
            raise AgentwatchError(f"{path} is not a bundle; `export --bundle` makes one")
        return None, "the bundle's signature is gone: it was cut short or rewritten"
    digest = _digest(file, size - len(marker + line), progress)
    try:
        fields = json.loads(line)
        key, signature = fields["key"], fields["signature"]
        if marker + line == _seal(digest, key, signature) and keys.is_signed(
            key, _statement(digest), signature
        ):
            return key, None
    except (ValueError, KeyError, TypeError):
        pass
    return None, "the bundle's bytes are not the ones that were signed"


def _statement(digest: str) -> bytes:
    return hashing.statement("bundle", digest)


def _seal(digest: str, key: str, signature: str) -> bytes:
    fields = {"sha256": digest, "key": key, "signature": signature}
    return _MARKER + json.dumps(fields).encode("ascii") + b"\n"


def _digest(file: BinaryIO, size: int, progress: Progress) -> str:
    digest = sha256()
    file.seek(0)
    for done in range(0, size, _CHUNK):
        progress("hashing", done, size)
        digest.update(file.read(min(_CHUNK, size - done)))
    return digest.hexdigest()
