"""What each session has done, for the rules that read `history`.

The store and the journal are the truth. Memory holds counts for the sessions that were last used.
"""

import collections
import contextlib
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.daemon.recording import gaps
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state.live import LiveRun
from agentwatch.policy.judge.circumstances import PENDING, Deed, Tally, deed
from agentwatch.store import database, sessions
from agentwatch.store.sessions import HistoryKey

MAX_KEPT = 50_000  # sessions and their entries together
_STORE_PATIENCE = 5.0


def key_for(run: LiveRun | None, session: str | None, origin: str = "agent") -> HistoryKey:
    account, no = (run.start.get("user"), run.no) if run else (None, None)
    return HistoryKey.of(origin, session, account, no)


class SessionBook:
    """One session's counts. Only the call whose turn it is may use them."""

    __slots__ = ("counts", "is_stale", "lock", "settled", "size", "users", "waiting")

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.counts: Tally | None = None  # until a rule reads them
        self.waiting: dict[int, Deed] = {}
        self.users = self.size = 0
        # These two are written out of turn.
        self.settled: list[tuple[int, str]] = []
        self.is_stale = False

    def add(self, record: Mapping[str, Any]) -> None:
        """A call whose beginning has just been journalled."""
        if self.counts is not None:
            decision = PENDING if record.get("pending") else record["decision"]
            self.count(record["no"], deed(record["tool"], record["role"], decision), 1)

    def count(self, no: int | None, what: Deed, calls: int) -> None:
        assert self.counts is not None
        self.counts[what] += calls
        if no and what[2] == PENDING:
            self.waiting[no] = what

    def catch_up(self) -> None:
        while self.settled:
            no, decision = self.settled.pop(0)
            if (what := self.waiting.pop(no, None)) and self.counts is not None:
                self.counts[what] -= 1
                self.counts[what[0], what[1], decision] += 1


class SessionTurn(NamedTuple):
    tally: Callable[[], Tally]
    add: Callable[[Mapping[str, Any]], None]  # takes a call's beginning, once that is journalled


class Histories:
    """Take a session's turn before a run's lock."""

    def __init__(self, store: str, journal: Journal) -> None:
        self._store, self._journal = store, journal
        self.runs: Mapping[int, LiveRun] = {}
        self._lock = threading.Lock()
        self._books: collections.OrderedDict[HistoryKey, SessionBook] = collections.OrderedDict()
        self._size = 0

    def turn(
        self, key: HistoryKey, run: LiveRun | None, is_read: bool = True
    ) -> contextlib.AbstractContextManager[SessionTurn]:
        """No other call of the session is decided meanwhile, so each sees all before it.

        Under a policy that reads no history, calls take no turns and nothing is kept.
        """
        if is_read:
            return self._turn(key, run)
        return contextlib.nullcontext(SessionTurn(Tally, lambda record: self.note_change(key)))

    @contextlib.contextmanager
    def _turn(self, key: HistoryKey, run: LiveRun | None) -> Iterator[SessionTurn]:
        with self._lock:
            book = self._books[key] = self._books.get(key) or SessionBook()
            self._books.move_to_end(key)
            book.users += 1
        try:
            with book.lock:
                book.catch_up()
                yield SessionTurn(lambda: self._tally(key, book, run), book.add)
        finally:
            with self._lock:
                book.users -= 1
                size = 1 + len(book.counts or ())
                self._size, book.size = self._size + size - book.size, size
                self._make_room()

    def note_settled(self, key: HistoryKey, no: int, decision: str) -> None:
        """A call has stopped waiting, and the journal says so."""
        if book := self._find(key):
            book.settled.append((no, decision))

    def note_change(self, key: HistoryKey) -> None:
        """Something else has been journalled out of turn."""
        if book := self._find(key):
            book.is_stale = True

    def _find(self, key: HistoryKey) -> SessionBook | None:
        with self._lock:
            return self._books.get(key)

    def _make_room(self) -> None:
        while self._size > MAX_KEPT:
            oldest = next((key for key, book in self._books.items() if not book.users), None)
            if oldest is None:
                return
            self._size -= self._books.pop(oldest).size

    def _tally(self, key: HistoryKey, book: SessionBook, run: LiveRun | None) -> Tally:
        if book.counts is None or book.is_stale:
            book.is_stale, book.counts = False, None
            try:
                found = self._read_back(key, run)
            except (AgentwatchError, sqlite3.Error) as error:
                raise ValueError(f"the session's history cannot be read: {error}") from None
            book.counts, book.waiting = Tally(), {}
            for no, tool, role, decision, calls in found:
                book.count(no, deed(tool, role, decision), calls)
        book.catch_up()
        return book.counts

    def _read_back(self, key: HistoryKey, run: LiveRun | None) -> list[sessions.Counted]:
        """The journal first: what leaves it meanwhile is then in the store."""
        begun: dict[int, sessions.Counted] = {}
        decided: dict[int, str] = {}
        is_cut = False
        for _, _, kind, fields, _ in self._journal.waiting:
            if kind == "call_begin" and self._key_of(fields, run) == key:
                decision = PENDING if fields.get("pending") else fields["decision"]
                no = fields["no"]
                begun[no] = sessions.Counted(no, fields["tool"], fields["role"], decision, 1)
            elif kind == "approval":
                decided.setdefault(fields["call"], fields["decision"])
            elif kind == "gap" and run and fields["run"] == run.no:
                is_cut = is_cut or fields["cause"].startswith(gaps.OF_CALLS)
        db = database.open_to_read(self._store, patience=_STORE_PATIENCE)
        with contextlib.closing(db):
            stored = sessions.counted(db, key, apart={*begun, *decided})
            if is_cut or (run and sessions.has_gap(db, run.no, gaps.OF_CALLS)):
                raise AgentwatchError("some of this run's record is lost; start the run again")
        found = [*(each for each in stored if each.no not in begun), *begun.values()]
        return [each._replace(decision=decided.get(each.no or 0, each.decision)) for each in found]

    def _key_of(self, record: Mapping[str, Any], asker: LiveRun | None) -> HistoryKey:
        run = asker if asker and asker.no == record["run"] else self.runs.get(record["run"] or 0)
        return key_for(run, record.get("session"), record.get("origin", "agent"))
