"""The daemon's end of the store."""

import json
import os
import sqlite3
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from hashlib import sha256
from typing import Any

from agentwatch.core.layout import Layout
from agentwatch.core.party import Party
from agentwatch.records import values
from agentwatch.records.values import Fields
from agentwatch.store import chain, database, keys, rows, schema
from agentwatch.store.write import changes
from agentwatch.store.write.event_row import EventRow
from agentwatch.store.write.incidents import actions
from agentwatch.store.write.incidents.opening import Incidents
from agentwatch.store.write.packing import BATCH, Packer

Records = Sequence[tuple[str, Mapping[str, Any]]]

_CHECKPOINT_SECONDS = 60

# Each kind of record: its table, and the column by which a repeat of it is known and skipped.
_KINDS = {
    "policy": ("policies", "sha256"),
    "run_start": ("run_starts", "no"),
    "run_reload": ("run_reloads", None),
    "run_end": ("run_ends", "no"),
    "call_begin": ("call_begins", "no"),
    "approval": ("approvals", "call"),
    "call_end": ("call_ends", "no"),
    "flow": ("flow_rows", None),
    "wait": ("wait_rows", None),
}
# The kinds whose highest number is kept in the chain's state, and its name there.
_COUNTERS = {"run_start": "last_run", "call_begin": "last_call"}


class Writer:
    """Creates or opens an installation's store. Use it from one thread at a time.

    An older file can be read at once. It keeps its format until `migrate` is called.
    """

    def __init__(self, layout: Layout) -> None:
        self._path = layout.store
        self._db = db = database.open_to_write(layout.store)
        try:
            with database.explained(layout.store), database.transaction(db):
                empty = not db.execute("SELECT 1 FROM sqlite_master").fetchone()
                signer = keys.Signer(layout, create=empty)
                if empty:
                    chain.start(db, signer)
                self._chain = chain.Chain(db, signer, layout.store)
                if self._chain.format is not schema.newest():
                    schema.set_stand_ins(db, self._chain.format)
        except BaseException:
            db.close()
            raise
        self._packer = Packer(self._chain)
        self._incidents = Incidents(self._chain)
        self._checkpoint_seq = self._chain.seq
        self._checkpoint_due = time.monotonic() + _CHECKPOINT_SECONDS
        self._closed = False

    def migrate(self) -> None:
        """Bring the store to the newest format, after which earlier releases cannot use it."""
        with database.explained(self._path):
            self._chain.migrate()
        self._packer.forget()  # the migration may have caught up with a prune

    @property
    def head(self) -> chain.Head:
        return self._chain.head

    @property
    def signer(self) -> keys.Signer:
        return self._chain.signer

    def set_patience(self, seconds: float) -> None:
        """With another process that holds the store."""
        self._db.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")

    def try_lock(self) -> None:
        with database.transaction(self._db):
            pass

    def copy_to(self, path: str) -> None:
        """All of the store, also if its files have been deleted or moved."""
        with suppress(sqlite3.Error):  # so that a file that was moved is whole without its log
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        os.close(os.open(path, os.O_CREAT | os.O_TRUNC | os.O_WRONLY | os.O_NOFOLLOW, 0o600))
        with closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)

    def go_on_from(self, lost: "Writer", records: Records) -> None:
        """In a new store: takes over the other's counters and positions, and stores these."""
        state = lost._chain.state
        with self._chain.extending():
            self._chain.state.update({k: v for k, v in state.items() if k.startswith("last_")})
            self._chain.state["follows"] = {"store": lost.head.store, "seq": lost.head.seq}
        self.append(records, [], state.get("positions", {}))

    def abandon(self) -> None:
        """Closes it, and writes nothing more."""
        self._closed = True
        with suppress(sqlite3.Error):
            self._db.close()

    def policies(self, sha256: str) -> list[Fields]:
        """As the fields of a `policy` record."""
        found = rows.select(self._db, "policies", "sha256 = ?", sha256)
        return [{"sha256": sha256, "text": values.exact(row, "text")} for row in found]

    def last_numbers(self) -> tuple[int, int]:
        """The highest run and call numbers ever stored, pruned ones included."""
        return self._chain.state.get("last_run", 0), self._chain.state.get("last_call", 0)

    def position(self, name: str) -> int:
        return int(self._chain.state.get("positions", {}).get(name, 0))

    def append(
        self,
        records: Records,
        events: Sequence[EventRow],
        positions: Mapping[str, int],
        late: Records = (),
    ) -> None:
        """Store all of it, in this order, or none of it. A position of 0 is forgotten."""
        try:
            with self._chain.extending() as disturbed:
                if disturbed:
                    self._packer.forget()
                self._packer.trim()
                for kind, fields in records:
                    self._add(kind, fields)
                for start in range(0, len(events), BATCH):
                    batch = events[start : start + BATCH]
                    self._incidents.breaches(self._packer.add(batch), batch)
                for kind, fields in late:
                    self._add(kind, fields)
                merged = {**self._chain.state.get("positions", {}), **positions}
                self._chain.state["positions"] = {k: v for k, v in merged.items() if v}
                ended = any(kind == "run_end" for kind, _ in (*records, *late))
                if ended or time.monotonic() >= self._checkpoint_due:
                    self._checkpoint()
        except BaseException:
            self._packer.forget()
            raise

    def open_runs(self) -> list[Fields]:
        """The `run_start` fields of each run with no end, with its latest policy and binding."""
        runs = []
        for run in self._unended("run_starts", "run_ends", "1"):
            for reload in rows.select(self._db, "run_reloads", "run = ?", run["no"]):
                run.update(policy_sha256=reload["policy_sha256"], binding=reload["binding"])
            run["bound"] = rows.binding(self._db, run.pop("binding"))
            runs.append(run)
        return runs

    def open_calls(self, run_no: int | None) -> list[Fields]:
        """The `call_begin` fields of the run's calls with no end, after any approval."""
        calls = self._unended("call_begins", "call_ends", "run IS ?", run_no)
        for call in calls:
            policy = rows.select(self._db, "strings", "seq = ?", call.pop("policy"))
            call["policy_sha256"] = policy[0]["value"] if policy else None
            for name, default in rows.CALL_DEFAULTS.items():
                call.setdefault(name, default())
            for approval in rows.select(self._db, "approvals", "call = ?", call["no"]):
                call.update({name: approval[name] for name in ("decision", "reason", "approver")})
                call["pending"] = False
        return calls

    def party_of(self, call_no: int) -> Fields:
        """The `session` and `user` of a stored call."""
        found = rows.select(self._db, "call_begins", "no = ?", call_no)
        return {
            name: values.exact(row, name) for row in found for name in row.keys() & Party._fields
        }

    def programs(self, run_no: int) -> list[str]:
        """Every program that has an event in the run."""
        found = self._db.execute(
            "SELECT DISTINCT s.value, a.program_b64 FROM actors a"
            " JOIN strings s ON s.seq = a.program"
            " WHERE a.run = ?1 AND a.seq > (SELECT seq FROM run_starts WHERE no = ?1)",
            (run_no,),
        )
        return [values.exact({"p": shown, "p_b64": exact}, "p") for shown, exact in found]

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            if self._chain.seq > self._checkpoint_seq:
                with self._chain.extending():
                    self._checkpoint()
        finally:
            self._db.close()

    def _unended(self, starts: str, ends: str, where: str, *arguments: Any) -> list[Fields]:
        where += f" AND NOT EXISTS (SELECT 1 FROM {ends} WHERE {ends}.no = {starts}.no)"
        return [
            {name: values.exact(row, name) for name in row if not name.endswith("_b64")}
            for row in rows.select(self._db, starts, where, *arguments)
        ]

    def _checkpoint(self) -> None:
        if self._chain.seq > self._checkpoint_seq:
            self._checkpoint_seq = self._chain.checkpoint()
        self._checkpoint_due = time.monotonic() + _CHECKPOINT_SECONDS

    def _add(self, kind: str, given: Mapping[str, Any]) -> None:
        if kind == "changes":
            changes.add_changes(self._chain, **given)
            return
        if kind == "alert":
            self._incidents.alert(given)
            return
        if kind == "action":
            actions.add_action(self._chain, given)
            return
        if kind == "gap":
            self._add_gap(**given)
            return
        table, key = _KINDS[kind]
        # A number above all earlier ones cannot be a repeat, which saves the look-up.
        is_next = kind in _COUNTERS and given["no"] > self._chain.state.get(_COUNTERS[kind], 0)
        if key and not is_next and self._has(table, key, given[key]):
            return
        fields, columns = dict(given), schema.newest().tables[table].columns
        if "binding" in columns:
            fields["binding"] = self._add_binding(fields.pop("bound", None))
        if kind == "call_begin":
            fields["policy"] = self._packer.strings[fields.pop("policy_sha256", None)]
            fields["fulfils"] = (fields.get("intent") or {}).get("no")
        if "signals" in columns:
            fields["signals"] = fields.get("signals") or []
        self._chain.add(table, rows.from_fields(columns, fields))
        if kind in _COUNTERS:
            state = self._chain.state
            state[_COUNTERS[kind]] = max(state.get(_COUNTERS[kind], 0), given["no"])
        if given.get("decision") == "block" and not given.get("pending"):
            why = given.get("reason"), given.get("approver")
            if kind == "call_begin":
                self._incidents.block(given.get("run") or 0, given["no"], given["started"], *why)
            else:
                for call in rows.select(self._db, "call_begins", "no = ?", given["call"]):
                    self._incidents.block(call["run"] or 0, call["no"], given["time"], *why)

    def _add_gap(self, run: int, calls: Sequence[int], time: int, cause: str) -> None:
        known = "SELECT 1 FROM gap_rows WHERE run = ? AND call = ? AND (call OR cause = ?)"
        cause = values.clean(cause)
        for call in (0, *calls):
            if not self._db.execute(known, (run, call, cause)).fetchone():
                self._chain.add("gap_rows", (run, call, time, cause))

    def _has(self, table: str, column: str, value: Any) -> bool:
        sql = f"SELECT 1 FROM {table} WHERE {column} = ? LIMIT 1"
        return bool(self._db.execute(sql, (value,)).fetchall())

    def _add_binding(self, bound: Any) -> int:
        text = json.dumps(bound, separators=(",", ":")).encode("ascii")
        digest = sha256(text).hexdigest()
        (known,) = self._db.execute(
            "SELECT max(seq) FROM bindings WHERE sha256 = ? AND seq > ?",
            (digest, self._chain.state.get("pruning", 0)),  # a prune may be removing older ones
        ).fetchone()
        return int(known or self._chain.add("bindings", (digest, zlib.compress(text))))
