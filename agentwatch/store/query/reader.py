"""Queries on the store, with or without a daemon. Listings are lazy and oldest first."""

from __future__ import annotations

import contextlib
import difflib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, TypeVar

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.party import NOBODY, Party
from agentwatch.records import values
from agentwatch.records.call import Call
from agentwatch.records.change import FileChange
from agentwatch.records.event import Event, Op
from agentwatch.records.incident import Incident, IncidentState, Severity
from agentwatch.records.operator import OperatorAction
from agentwatch.records.run import Run
from agentwatch.records.undo import UndoRecord
from agentwatch.store import database, rows, sessions
from agentwatch.store.query import incidents
from agentwatch.store.query.assembler import Assembler
from agentwatch.store.query.bundled import BundleLayout
from agentwatch.store.query.events import Events
from agentwatch.store.query.listings import Listings
from agentwatch.store.query.path_pattern import PathPattern
from agentwatch.store.query.selection import END, NO_CALL, Selection, Where

if TYPE_CHECKING:
    from typing_extensions import Unpack  # in `typing` from Python 3.11

AnyRecord = Run | Call | Event | Incident | OperatorAction
ListingName = Literal["runs", "calls", "events", "incidents", "actions"]

_Listed = TypeVar("_Listed", Run, Call, Event, Incident, FileChange, UndoRecord, OperatorAction)
_TOOLS_COMPARED = 10_000
_LAST_CHARACTER = "\U0010ffff"


class Filters(TypedDict, total=False):
    """What every listing takes. All that are given must hold; None is the same as leaving out."""

    run: str | None  # an id, a unique prefix, a name, or "last"
    call: str | None  # a uid, or the orchestrator's id, which may match several calls
    tool: str | None
    session: str | None
    user: str | None
    incident: str | None  # its run, its calls and their events; or among incidents its group
    breaches: bool  # only breaches, or only the runs, calls and incidents that have one
    since: int | None  # nanoseconds since the epoch
    until: int | None
    after: int  # only records that came to match after this seq
    through: int  # and up to this one
    last: int | None  # only the newest N


class EventFilters(Filters, total=False):
    outside: bool  # only those of no call
    path: str | None  # as `path` or `new_path`; it has no index
    pattern: PathPattern | None  # likewise
    ops: tuple[Op, ...]  # any of these


class CallFilters(Filters, total=False):
    overlapping: bool  # with `since`: also those that began earlier and were still active


class IncidentFilters(Filters, total=False):
    alerts: bool  # only those that a rule raised
    states: tuple[IncidentState, ...]  # any of these
    severity: Severity | None  # this or graver
    grouped: bool  # one incident stands for its repeats


class Counts(NamedTuple):
    events: int
    breaches: int


class Changed(NamedTuple):
    runs: list[Run]
    calls: list[Call]
    incidents: list[Incident]


class Reader:
    """Read-only. Raises NoStore where nothing was recorded. Use it from one thread at a time.

    With a `party`, every listing has only what belongs to that session or user.
    """

    def __init__(self, layout: Layout, party: Party = NOBODY) -> None:
        self.layout, self.path, self.party = layout, layout.store, party
        self._open()

    def _open(self) -> None:
        frozen = isinstance(self.layout, BundleLayout)
        may_change = not frozen and os.path.exists(self.path)
        self._unattended = may_change and database.is_unattended(self.path)
        self.db = database.open_to_read(self.path, frozen=frozen)
        facts = os.stat(self.path)
        self._written, self._inode = facts.st_mtime_ns, facts.st_ino
        self._events = Events(self.db)
        self._records = Assembler(self.db, self._events)
        self._listings = Listings(self.db, self._records, self._events)

    def close(self) -> None:
        self.db.close()

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def head(self) -> int:
        """The newest seq. Pass it as `through` now and as `after` next time to miss nothing."""
        if self._was_replaced():
            self._follow_the_copy()
        elif self._unattended and (
            not database.is_unattended(self.path) or os.stat(self.path).st_mtime_ns != self._written
        ):
            self._open()  # a daemon has been at it since
        return int(self.db.execute("SELECT coalesce(max(seq), 0) FROM head").fetchone()[0])

    def _was_replaced(self) -> bool:
        try:
            return not self.db.in_transaction and os.stat(self.path).st_ino != self._inode
        except OSError:  # a daemon may yet put it back
            return False

    def _follow_the_copy(self) -> None:
        earlier = None
        with contextlib.suppress(database.QueryError):
            earlier = self.store_id()
        with contextlib.suppress(database.NoStore, database.Damaged), Reader(self.layout) as other:
            if other.store_id() != earlier:
                raise database.StoreMoved(f"another store has taken the place of {self.path}")
            self._open()

    def store_id(self) -> str:
        """Random, and fixed when the store was made. With a seq it names a record anywhere."""
        return str(self.db.execute("SELECT max(store) FROM head").fetchone()[0])

    def runs(self, **filters: Unpack[Filters]) -> Iterator[Run]:
        return self._list(Listings.runs, filters)

    def calls(self, **filters: Unpack[CallFilters]) -> Iterator[Call]:
        return self._list(Listings.calls, filters)

    def events(self, **filters: Unpack[EventFilters]) -> Iterator[Event]:
        return self._list(Listings.events, filters)

    def incidents(self, **filters: Unpack[IncidentFilters]) -> Iterator[Incident]:
        return self._list(Listings.incidents, filters)

    def changes(self, **filters: Unpack[Filters]) -> Iterator[FileChange]:
        """As the chain has them: with masked paths, and whether or not their contents remain."""
        return self._list(Listings.changes, filters)

    def undos(self, **filters: Unpack[Filters]) -> Iterator[UndoRecord]:
        return self._list(Listings.undos, filters)

    def actions(self, **filters: Unpack[Filters]) -> Iterator[OperatorAction]:
        """What operators have done."""
        return self._list(Listings.actions, filters)

    def listing(self, name: ListingName, **filters: Unpack[Filters]) -> Iterator[AnyRecord]:
        """One of the listings, for a caller that is told which."""
        listings: dict[ListingName, Callable[..., Iterator[AnyRecord]]] = {
            "runs": self.runs,
            "calls": self.calls,
            "events": self.events,
            "incidents": self.incidents,
            "actions": self.actions,
        }
        return listings[name](**filters)

    def selected_events(self, selection: Selection) -> Iterator[Event]:
        return self._events.select(selection)

    def events_naming(
        self,
        path: str,
        *,
        after: int = 0,
        through: int = END,
        backwards: bool = False,
        changes_only: bool = False,
    ) -> Iterator[Event]:
        """The events on this path, and the renames and links from or to it or a folder above.

        `changes_only` leaves out reads and execs. It scans every event in the range of seqs.
        """
        return self._events.naming(
            values.clean(path), after, through, backwards=backwards, changes_only=changes_only
        )

    def find_run(self, name: str) -> Run:
        return self.run_by_number(self._run_number(name))

    def number_of_run(self, run_id: str) -> int | None:
        found = self.db.execute("SELECT no FROM run_starts WHERE id = ?", (run_id,)).fetchall()
        return int(found[0][0]) if found else None

    def run_by_number(self, no: int) -> Run:
        """By the daemon's number for it, as in a `Selection`."""
        if run := self._records.run(no):
            return run
        raise AgentwatchError("that run has just been pruned; see `agentwatch runs`")

    def find_call(self, name: str, run: str | None = None) -> Call:
        """The call with this uid, or the newest with this id."""
        for call in self.calls(call=name, run=run, last=1):
            return call
        if any(self.party):  # a uid is anyone's, as a call's parent may be of another session
            for no in self._call_numbers(name):
                if (found := self._records.call(no)) and found.uid == name:
                    return found
            raise AgentwatchError(f"that session or user has no call {name!r}")
        raise AgentwatchError(f"run {run} has no call {name!r}; see `agentwatch calls`")

    def find_incident(self, name: str) -> Incident:
        """The incident with this id, or the newest for "last"."""
        found = list(self.incidents(last=1)) if name == "last" else self._incident(name)
        if not found:
            raise AgentwatchError(f"there is no incident {name!r}; see `agentwatch incidents`")
        return found[0]

    def _incident(self, name: str) -> list[Incident]:
        return [self._records.incident(row) for row in incidents.stored(self.db, name)]

    def reopened(self, after: int, through: int) -> list[str]:
        """The ids of the repeats and handled incidents that have become news in these seqs."""
        return incidents.reopened(self.db, after, through)

    def count_open(self) -> dict[str, int]:
        """By severity, how many incidents are open and no repeats."""
        sql = "SELECT severity FROM incidents WHERE state = 'open' AND repeat_of IS NULL"
        return Counter(severity for (severity,) in self.db.execute(sql))

    def tools_like(self, name: str) -> list[str]:
        """The recorded tools whose names are nearest to this one, which itself comes first."""
        sql = "SELECT DISTINCT tool FROM call_begins WHERE tool IS NOT NULL LIMIT ?"
        known = [tool for (tool,) in self.db.execute(sql, (_TOOLS_COMPARED,))]
        if name in known or len(known) == _TOOLS_COMPARED:
            return [name]
        folded = {tool.casefold(): tool for tool in known}
        near = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0)
        return [folded[each] for each in near]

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

    def counts(
        self, *, run: str | None = None, call: str | None = None, through: int | None = None
    ) -> Counts:
        """The totals of a run or call, without reading its events. `through` must be a `head()`."""
        where = Where()
        where.owner("run", "call", self.selection(run=run, call=call))
        where.add("last <= ?", through)
        events, breaches = self.db.execute(
            f"SELECT total(events), total(breaches) FROM spans WHERE {where}", where.arguments
        ).fetchone()
        return Counts(int(events), int(breaches))

    def count_blocked(self, run: str) -> int:
        """The run's calls that were blocked, or in audit mode would have been."""
        found = self.db.execute(
            "SELECT count(*) FROM call_begins b WHERE b.run = ? AND ("
            " coalesce((SELECT decision FROM approvals WHERE call = b.no), b.decision) = 'block' OR"
            " (SELECT json_extract(nullif(more, ''), '$.outcome') FROM call_ends WHERE no = b.no)"
            " = 'blocked')",
            (self._run_number(run),),
        )
        return int(found.fetchone()[0])

    def signalled_calls(self, run: Run, kinds: tuple[str, ...], limit: int) -> list[Call]:
        """The run's first calls that ended with a signal of one of these kinds."""
        found = self.db.execute(
            "SELECT no FROM call_ends e WHERE seq > ? AND signals != '[]'"
            " AND (SELECT run FROM call_begins WHERE no = e.no) = ? AND EXISTS ("
            " SELECT 1 FROM json_each(e.signals) WHERE json_extract(value, '$.kind')"
            f" IN ({','.join('?' * len(kinds))})) ORDER BY seq LIMIT ?",
            (run.begin_seq, self._run_number(run.id), *kinds, limit),
        )
        return [call for (no,) in found.fetchall() if (call := self._records.call(no))]

    def count_events(self, *, run: str | None = None, after: int, through: int) -> int:
        """How many events lie between any two seqs. Unlike `counts`, it visits each of them."""
        return self._events.count(self.selection(run=run).run, after, through)

    def changed(self, after: int, through: int = END) -> Changed:
        """The runs, calls and incidents that began or changed in these seqs, as they are now."""

        def numbers(*sources: tuple[str, str]) -> list[Any]:
            selects = (
                f"SELECT {columns} FROM {table} NOT INDEXED WHERE seq > ?1 AND seq <= ?2"
                for table, columns in sources
            )
            found = self.db.execute(" UNION ".join(selects), (after, through))
            return sorted(set(found.fetchall()))

        runs = numbers(("run_starts", "no"), ("run_reloads", "run"), ("run_ends", "no"))
        calls = numbers(("call_begins", "no"), ("approvals", "call"), ("call_ends", "no"))
        changed = self.changed_incidents(after, through)
        names = {*changed, *changed.values()}
        found = [incident for name in names for incident in self._incident(name)]
        if any(self.party):
            own, arguments = sessions.condition(self.party)
            theirs = f"SELECT 1 FROM call_begins WHERE no = ? AND {own}"
            calls = [row for row in calls if self.db.execute(theirs, (*row, *arguments)).fetchall()]
            runs = [
                row
                for row in runs
                if any(self._listings.runs(replace(self.selection(), run=row[0])))
            ]
        return Changed(
            runs=[run for (no,) in runs if (run := self._records.run(no))],
            calls=[call for (no,) in calls if (call := self._records.call(no))],
            incidents=sorted(found, key=lambda incident: (incident.time, incident.first_seq)),
        )

    def changed_incidents(self, after: int, through: int) -> dict[str, str]:
        """The id of each incident that began or changed in these seqs, and that of its group."""
        return incidents.changed(self.db, after, through)

    def have_runs_changed(self, after: int, through: int) -> bool:
        sql = " UNION ALL ".join(
            f"SELECT 1 FROM {table} WHERE seq > ?1 AND seq <= ?2"
            for table in ("run_starts", "run_ends", "action_rows")
        )
        return bool(self.db.execute(sql + " LIMIT 1", (after, through)).fetchall())

    def selection(
        self,
        *,
        run: str | None = None,
        call: str | None = None,
        tool: str | None = None,
        session: str | None = None,
        user: str | None = None,
        outside: bool = False,
        path: str | None = None,
        pattern: PathPattern | None = None,
        ops: tuple[Op, ...] = (),
        states: tuple[IncidentState, ...] = (),
        severity: Severity | None = None,
        alerts: bool = False,
        grouped: bool = False,
        overlapping: bool = False,
        breaches: bool = False,
        since: int | None = None,
        until: int | None = None,
        after: int = 0,
        through: int = END,
    ) -> Selection:
        """The filters with names turned into numbers. An unknown run or call is an error."""
        calls = (NO_CALL,) if outside else None if call is None else self._call_numbers(call)
        party = Party.of(session, user).over(self.party)
        return Selection(
            run=None if run is None else self._run_number(run),
            calls=calls,
            tool=None if tool is None else values.clean(tool),
            party=party,
            party_runs=sessions.runs_of(self.db, party),
            path=path,
            pattern=pattern,
            ops=ops,
            states=states,
            severity=severity,
            alerts=alerts,
            grouped=grouped,
            overlapping=overlapping,
            breaches=breaches,
            since=since,
            until=until,
            after=after,
            through=through,
        )

    def _list(
        self, select: Callable[[Listings, Selection, bool], Iterator[_Listed]], filters: Filters
    ) -> Iterator[_Listed]:
        given: dict[str, Any] = dict(filters)
        last, incident = given.pop("last", None), given.pop("incident", None)
        # A listing ends at what was stored when it began, however fast the store grows.
        given["through"] = min(given.get("through", END), self.head())
        # `head` may have opened the store anew, so `_listings` is looked up only now.
        selection = self.selection(**given)
        if incident is not None:
            selection = self._within(selection, self.find_incident(incident), select)
        found = select(self._listings, selection, last is not None)
        return found if last is None else reversed(list(islice(found, last)))

    def _within(self, selection: Selection, incident: Incident, listing: object) -> Selection:
        """Narrowed to what belongs to the incident."""
        if listing is Listings.incidents:
            return replace(selection, group=incident.group)
        (row,) = incidents.stored(self.db, incident.id)
        calls = incidents.calls_of(self.db, row)
        if selection.calls is not None:
            calls = tuple(set(calls) & set(selection.calls))
        has_no_run = listing in (Listings.runs, Listings.undos) and not row["run"]
        if not calls or has_no_run or selection.run not in (None, row["run"]):
            return replace(selection, through=0)
        selection = replace(selection, run=row["run"] or None)
        if listing in (Listings.runs, Listings.undos):
            return selection
        if listing is Listings.events and NO_CALL in calls:  # or it would be the whole run's
            after = max(selection.after, incident.first_seq - 1)
            selection = replace(
                selection, after=after, through=min(selection.through, incident.last_seq)
            )
        return replace(selection, calls=calls)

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
                found = find("id > ? AND id < ? LIMIT 2", text, text + _LAST_CHARACTER)
        if len(found) > 1:
            raise AgentwatchError(f"several runs begin with {name!r}; give more of the id")
        if not found:
            raise AgentwatchError(f"there is no run {name!r}; see `agentwatch runs`")
        return found[0]

    def _call_numbers(self, name: str) -> tuple[int, ...]:
        for column in "uid", "id":
            # A call that a gateway saw the model ask for also names the call that carried it out.
            sql = (
                f"SELECT no FROM call_begins WHERE {column} = ?1 UNION SELECT x.no"
                f" FROM call_begins c JOIN call_begins x ON x.fulfils = c.no WHERE c.{column} = ?1"
            )
            if found := self.db.execute(sql, (values.clean(name),)).fetchall():
                return tuple(int(no) for (no,) in found)
        raise AgentwatchError(f"there is no call {name!r}; see `agentwatch calls`")
