"""Queries on the store, with or without a daemon. Records come back as JSON-ready dicts.

Listings are lazy and oldest first. They share these filters:

run       a run's id, unique prefix or name, or "last"
call      a call's uid, or the orchestrator's id, which may match several calls
tool      a tool's name
breaches  only breaches, or only the runs, calls and incidents that have one
since, until    nanoseconds since the epoch
after, through  only records that came to match after, or up to, this seq
last      only the newest N
"""

import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, TypedDict

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records import values
from agentwatch.records.values import Fields
from agentwatch.store import database, rows
from agentwatch.store.query.assembler import Assembler
from agentwatch.store.query.events import Events
from agentwatch.store.query.listings import Listings
from agentwatch.store.query.selection import END, Selection, Where

_INCIDENT_ID = re.compile(r"inc-(r?)([0-9]{1,18})")


class Reader:
    """Read-only. Raises NoStore where nothing was recorded. Use it from one thread at a time."""

    def __init__(self, layout: Layout) -> None:
        self.path = layout.store
        self._open()

    def _open(self) -> None:
        self._unattended = database.is_unattended(self.path)
        self.db = database.open_to_read(self.path)
        self._written = os.stat(self.path).st_mtime_ns
        self._events = Events(self.db)
        self.records = Assembler(self.db, self._events)
        self._listings = Listings(self.db, self.records)

    def close(self) -> None:
        self.db.close()

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def head(self) -> int:
        """The newest seq. Pass it as `through` now and as `after` next time to miss nothing."""
        if self._unattended and (
            not database.is_unattended(self.path) or os.stat(self.path).st_mtime_ns != self._written
        ):
            self._open()  # a daemon has been at it since
        return int(self.db.execute("SELECT coalesce(max(seq), 0) FROM head").fetchone()[0])

    def store_id(self) -> str:
        """Random, and fixed when the store was made. With a seq it names a record anywhere."""
        return str(self.db.execute("SELECT max(store) FROM head").fetchone()[0])

    def runs(self, **filters: Any) -> Iterator[Fields]:
        return self._list("runs", **filters)

    def calls(self, **filters: Any) -> Iterator[Fields]:
        return self._list("calls", **filters)

    def events(self, **filters: Any) -> Iterator[Fields]:
        """Also takes `outside=True`, for those of no call, and `path`, which reads them all."""
        return self._list("events", **filters)

    def selected_events(self, selection: Selection) -> Iterator[Fields]:
        return self._events.select(selection)

    def incidents(self, **filters: Any) -> Iterator[Fields]:
        return self._list("incidents", **filters)

    def find_run(self, name: str) -> Fields:
        return self.records.run(self._run_number(name))

    def find_call(self, name: str, run: str | None = None) -> Fields:
        """The call with this uid, or the newest with this id."""
        for call in self.calls(call=name, run=run, last=1):
            return call
        raise AgentwatchError(f"run {run} has no call {name!r}; see `agentwatch calls`")

    def find_incident(self, name: str) -> Fields:
        """The incident with this id, or the newest for "last"."""
        found: list[Fields] = []
        if name == "last":
            found = list(self.incidents(last=1))
        elif match := _INCIDENT_ID.fullmatch(name):
            where = "call = 0 AND run = ?" if match[1] else "call = ? AND call > 0"
            stored = rows.select(self.db, "incident_rows", where, int(match[2]))
            found = [self.records.incident(row) for row in stored]
        if not found:
            raise AgentwatchError(f"there is no incident {name!r}; see `agentwatch incidents`")
        return found[0]

    def policy_text(self, sha256: str) -> str | None:
        found = rows.select(self.db, "policies", "sha256 = ?", values.clean(sha256))
        return str(values.exact(found[0], "text")) if found else None

    def bound(self, run: str, policy_sha256: str | None = None) -> Any:
        """The run's `Bound.to_json()`: as it started, or for a policy that it reloaded."""
        no = self._run_number(run)
        for table, column in ("run_starts", "no"), ("run_reloads", "run"):
            for row in rows.select(self.db, table, f"{column} = ?", no):
                if policy_sha256 in (None, row["policy_sha256"]):
                    return rows.binding(self.db, row["binding"])
        return None

    def counts(self, *, run: str | None = None, call: str | None = None) -> dict[str, int]:
        """How many events and breaches a run or call has, without reading them."""
        where = Where()
        where.owner("run", "call", self.selection(run=run, call=call))
        events, breaches = self.db.execute(
            f"SELECT total(events), total(breaches) FROM spans WHERE {where}", where.arguments
        ).fetchone()
        return {"events": int(events), "breaches": int(breaches)}

    def changed(self, after: int, through: int = END) -> "Changed":
        """The runs, calls and incidents that began or changed in these seqs, as they are now."""

        def numbers(*sources: tuple[str, str], where: str = "1") -> list[Any]:
            selects = (
                f"SELECT {columns} FROM {table} NOT INDEXED"
                f" WHERE seq > ?1 AND seq <= ?2 AND {where}"
                for table, columns in sources
            )
            found = self.db.execute(" UNION ".join(selects), (after, through))
            return sorted(set(found.fetchall()))

        runs = numbers(("run_starts", "no"), ("run_reloads", "run"), ("run_ends", "no"))
        calls = numbers(("call_begins", "no"), ("approvals", "call"), ("call_ends", "no"))
        owners = numbers(("incident_rows", "call, run"))
        owners += numbers(("spans", "call, run"), where="breaches > 0")
        incidents = [
            row
            for owner in set(owners)
            for row in rows.select(self.db, "incident_rows", "call = ? AND run = ?", *owner)
        ]
        incidents.sort(key=lambda row: row["seq"])
        return {
            "runs": [run for (no,) in runs if (run := self.records.run(no))],
            "calls": [call for (no,) in calls if (call := self.records.call(no))],
            "incidents": [self.records.incident(row) for row in incidents],
        }

    def selection(
        self,
        *,
        run: str | None = None,
        call: str | None = None,
        tool: str | None = None,
        outside: bool = False,
        **others: Any,
    ) -> Selection:
        """The filters with names turned into numbers. An unknown run or call is an error."""
        calls = (0,) if outside else None if call is None else self._call_numbers(call)
        return Selection(
            run=None if run is None else self._run_number(run),
            calls=calls,
            tool=None if tool is None else values.clean(tool),
            **others,
        )

    def _list(
        self, kind: str, last: int | None = None, through: int = END, **filters: Any
    ) -> Iterator[Fields]:
        # A listing ends at what was stored when it began, however fast the store grows.
        selection = self.selection(**filters, through=min(through, self.head()))
        select = {
            "runs": self._listings.runs,
            "calls": self._listings.calls,
            "events": self._events.select,
            "incidents": self._listings.incidents,
        }[kind]
        if last is None:
            return select(selection)
        return reversed(list(islice(select(selection, backwards=True), last)))

    def _run_number(self, name: str) -> int:
        def find(where: str, *arguments: str) -> list[int]:
            sql = f"SELECT no FROM run_starts WHERE {where}"
            return [no for (no,) in self.db.execute(sql, arguments).fetchall()]

        text = values.clean(name)
        if name == "last":
            found = find("1 ORDER BY seq DESC LIMIT 1")
        else:
            found = find("id = ? LIMIT 1", text) or find("name = ? ORDER BY seq DESC LIMIT 1", text)
            if text and not found:
                found = find("id > ? AND id < ? LIMIT 2", text, text + "\U0010ffff")
        if len(found) > 1:
            raise AgentwatchError(f"several runs begin with {name!r}; give more of the id")
        if not found:
            raise AgentwatchError(f"there is no run {name!r}; see `agentwatch runs`")
        return found[0]

    def _call_numbers(self, name: str) -> tuple[int, ...]:
        for column in "uid", "id":
            # What a gateway saw asked for leads to the call that carried it out.
            sql = (
                f"SELECT no FROM call_begins WHERE {column} = ?1 UNION SELECT x.no"
                f" FROM call_begins c JOIN call_begins x ON x.fulfils = c.no WHERE c.{column} = ?1"
            )
            if found := self.db.execute(sql, (values.clean(name),)).fetchall():
                return tuple(int(no) for (no,) in found)
        raise AgentwatchError(f"there is no call {name!r}; see `agentwatch calls`")


class Changed(TypedDict):
    runs: list[Fields]
    calls: list[Fields]
    incidents: list[Fields]
