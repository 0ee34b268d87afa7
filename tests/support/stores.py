"""Looking at a store, and meddling with it, from the outside."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from agentwatch.core.layout import Layout
from agentwatch.store import database, keys
from agentwatch.store.evidence.checkpoints import Checkpoint
from agentwatch.store.evidence.verify import Verified, verify
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.writer import Writer
from tests.support import records

HOSTILE = [
    "\x1b]0;title\x07\x1b[2J\x9b31m",
    "line\r\nbreak\u2028\u202e",
    "=cmd|' /C calc'!A0",
    " @SUM(1)",
    "'); DROP TABLE calls; --\\",
    "<!channel> [bold]</script>",
    "bytes\udcff\udc80",
    "nul\0and\ud800alone",
]


def command(layout: Layout, *arguments: object) -> list[str]:
    return [sys.executable, "-m", "agentwatch", "--state-dir", layout.root, *map(str, arguments)]


def cli(layout: Layout, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command(layout, *arguments), capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def lines(text: str) -> list[Any]:
    return [json.loads(line) for line in text.splitlines()]


def sql(path: str, statement: str, *arguments: object) -> list[Any]:
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        return db.execute(statement, arguments).fetchall()


def verified(layout: Layout, kept: Sequence[Checkpoint] = ()) -> Verified:
    with closing(database.open_to_read(layout.store)) as db, database.transaction(db, "DEFERRED"):
        return verify(db, keys.read_public(keys.public_path(layout)), kept)


def everything(layout: Layout, **filters: Any) -> dict[str, list[Any]]:
    with Reader(layout) as reader:
        kinds = ("runs", "calls", "events", "incidents")
        return {kind: [r.to_json() for r in reader.listing(kind, **filters)] for kind in kinds}


def copy(layout: Layout, folder: "os.PathLike[str]") -> Layout:
    shutil.copytree(layout.root, folder)
    return Layout(folder)


def add_run(layout: Layout, no: int) -> None:
    with closing(Writer(layout)) as writer:
        records.write_run(writer, no, records.START + (no - 1) * 86400 * records.SECOND)


def fill_hostile(layout: Layout) -> None:
    """One run in which every text that an agent chooses is one of HOSTILE."""
    with closing(Writer(layout)) as writer:
        writer.append([records.run_start(name=HOSTILE[0], command=HOSTILE)], [], {})
        for no, text in enumerate(HOSTILE, 1):
            words = {"id": text, "tool": text, "role": text, "reason": text, "args": {text: text}}
            own = {"call": no, "program": text}
            writer.append(
                [records.call_begin(no, decision="block", **words)],
                [
                    records.breach(text, **own),
                    records.event("/bin/" + text, op="exec", extra={"argv": ["x", text]}, **own),
                    records.event("/a", op="rename", extra={"new_path": text}, **own),
                    records.breach(None, op="resolve", extra={"host": text}, **own),
                ],
                {},
                [records.call_end(no)],
            )
        writer.append([records.run_end()], [], {})
