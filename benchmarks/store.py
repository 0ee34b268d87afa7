"""How fast distinct events are stored, chain included, against bare SQLite `executemany`.

Two baselines use the same journal mode and batches. `flat` inserts the events as they are given
into one table with no index. `packed` inserts the compact rows that the store ends up with,
ready-made, and so does none of the work of making them.
"""

import argparse
import json
import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from agentwatch.core.layout import Layout
from agentwatch.store.write.event_row import Actor, EventRow, Kind
from agentwatch.store.write.writer import Writer

_FOLDER = "/home/ann/project/.venv/lib/python3.11/site-packages/package{}/__pycache__"


def distinct_events(first: int, count: int, run: int = 1, call: int = 1) -> list[EventRow]:
    """Reads of files that all differ, 50 to a folder."""
    start = time.time_ns()
    who = Actor(run, call, 4242, 4242, 4200, "/usr/bin/python3.11")
    kind = Kind("read", "allow", "policy.yaml:12", "ok", None, True, 0)
    paths = (
        f"{_FOLDER.format(n // 50)}/module{n}.cpython-311.pyc" for n in range(first, first + count)
    )
    return [EventRow(start + 1000 * index, who, kind, path) for index, path in enumerate(paths)]


def _store(layout: Layout, batches: Sequence[list[EventRow]]) -> float:
    with closing(Writer(layout)) as writer:
        began = time.perf_counter()
        for position, batch in enumerate(batches, 1):
            writer.append([], batch, {"ring": position})
        return time.perf_counter() - began


def _bare(path: str, batches: Sequence[Sequence[Any]], first_column: str = "c0") -> float:
    width = len(batches[0][0])
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        columns = ", ".join([first_column, *(f"c{n}" for n in range(1, width))])
        db.execute(f"CREATE TABLE events ({columns})")
        insert = f"INSERT INTO events VALUES ({','.join('?' * width)})"
        began = time.perf_counter()
        for batch in batches:
            db.executemany(insert, batch)
            db.commit()
        return time.perf_counter() - began


def measure(events: int = 300_000, batch: int = 2000, rounds: int = 7) -> dict[str, Any]:
    """Median events a second, the store's share of each baseline, and bytes an event."""
    starts = range(0, events, batch)
    batches = [distinct_events(start, min(batch, events - start)) for start in starts]
    flat = [[(row.time, *row.actor, *row.kind, *row[3:]) for row in rows] for rows in batches]
    rates: dict[str, list[float]] = {"store": [], "flat": [], "packed": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            layout = Layout(folder)
            rates["store"].append(events / _store(layout, batches))
            size = os.path.getsize(layout.store)
            rates["flat"].append(events / _bare(folder + "/flat.db", flat))
            with closing(sqlite3.connect(layout.store)) as db:
                rows = db.execute("SELECT * FROM event_rows").fetchall()
            packed = [rows[start : start + batch] for start in starts]
            seconds = _bare(folder + "/packed.db", packed, "c0 INTEGER PRIMARY KEY")
            rates["packed"].append(events / seconds)
    result: dict[str, Any] = {"events": events, "batch": batch, "rounds": rounds}
    for name, found in rates.items():
        result[f"{name}_per_second"] = round(statistics.median(found))
    for name in "flat", "packed":
        shares = [ours / bare for ours, bare in zip(rates["store"], rates[name], strict=True)]
        result[f"share_of_{name}"] = round(statistics.median(shares), 3)
        result[f"share_of_{name}_range"] = [round(min(shares), 3), round(max(shares), 3)]
    result["bytes_per_event"] = round(size / events, 1)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=300_000)
    parser.add_argument("--batch", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=7)
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))


if __name__ == "__main__":
    main()
