"""Sessions in the store: finding their calls, and counting them for a rule's `history`."""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

from agentwatch.core.party import Party
from agentwatch.records import values
from agentwatch.store.formats.party_columns import SESSION, USER

if TYPE_CHECKING:
    from agentwatch.store.chain import Chain  # which is slow to import

MOST_REMEMBERED = 100_000  # sessions whose calls have all been pruned

_ORIGIN = "coalesce(json_extract(nullif(more, ''), '$.origin'), 'agent')"
_ACCOUNT = "(SELECT user FROM run_starts WHERE no = b.run)"
_DECISION = """coalesce((SELECT decision FROM approvals WHERE call = b.no),
    CASE WHEN json_extract(nullif(more, ''), '$.pending') THEN 'pending' ELSE decision END)"""
_HASHED = "sha256:"


class HistoryKey(NamedTuple):
    """The calls that make up one history. What a gateway has decided is a history of its own.

    A session spans the runs of one account. A run's calls with no session count as one session.
    """

    origin: str
    session: str | None
    account: str | None = None
    run: int | None = None

    @classmethod
    def of(
        cls, origin: str, session: str | None, account: str | None, run: int | None
    ) -> "HistoryKey":
        if session is None:
            return cls(origin, None, None, run)
        return cls(origin, session, account if origin == "agent" else None)


class Counted(NamedTuple):
    no: int | None  # of a call that is counted by itself
    tool: str
    role: str | None
    decision: str
    calls: int


def key_of(session: str) -> str:
    """What a session is found by where its own name cannot be stored."""
    return _HASHED + hashlib.sha256(session.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def needs_key(session: str, masked: str) -> bool:
    return values.clean(masked) != session or session.startswith(_HASHED)


def names_of(session: str) -> tuple[str, str]:
    """The values that `SESSION` may have for it."""
    return key_of(session) if needs_key(session, session) else session, key_of(session)


def condition(party: Party, user: str = USER) -> tuple[str, list[str]]:
    """SQL on a row of `call_begins` or `run_starts`, and its arguments."""
    terms, arguments = [], list[str]()
    if party.session is not None:
        terms.append(f"{SESSION} IN (?, ?)")
        arguments += names_of(party.session)
    if party.user is not None:
        terms.append(f"{user} = ?")
        arguments.append(values.clean(party.user))
    return " AND ".join(terms), arguments


def runs_of(db: sqlite3.Connection, party: Party) -> tuple[int, ...]:
    """Those that `run --session` has named, and whose actions outside calls are thus its own."""
    if party.session is None or party.user is not None:
        return ()
    own, arguments = condition(party)
    return tuple(no for (no,) in db.execute(f"SELECT no FROM run_starts WHERE {own}", arguments))


def counted(
    db: sqlite3.Connection,
    key: HistoryKey,
    *,
    apart: Collection[int] = (),
    between: tuple[int, int] = (0, (1 << 63) - 1),
    but_run: int | None = None,
    is_stored: bool = False,
) -> list[Counted]:
    """The calls in `apart`, and those that wait, are counted one by one. `between` are seqs.

    With `is_stored`, the key has a session as a record does: by its name, or its `session_key`.
    """
    own = f"run = :run AND +{SESSION} IS NULL"
    pruned = ""
    given = {"run": key.run, "origin": key.origin, "apart": json.dumps(list(apart)), "but": but_run}
    if key.session is not None:
        names = (key.session, _hashed(key.session)) if is_stored else names_of(key.session)
        given |= {"name": names[0], "key": names[1]}
        given["account"] = key.account and values.clean(key.account)
        own = f"{SESSION} IN (:name, :key) AND (:account IS NULL OR {_ACCOUNT} = :account)"
        pruned = (
            ""
            if between[0]
            else """ UNION ALL SELECT NULL, tool, role, decision, calls
            FROM history_rows WHERE session = :key AND origin = :origin
            AND (:account IS NULL OR account = :account)"""
        )
    sql = f"""SELECT CASE WHEN final = 'pending' OR no IN (SELECT value FROM json_each(:apart))
        THEN no END, tool, role, final, count(*)
        FROM (SELECT no, tool, role, {_DECISION} AS final FROM call_begins b WHERE {own}
            AND {_ORIGIN} = :origin AND seq > :after AND seq <= :through
            AND (:but IS NULL OR run IS NOT :but))
        GROUP BY 1, 2, 3, 4{pruned}"""
    given |= {"after": between[0], "through": between[1]}
    return [Counted(*row) for row in db.execute(sql, given)]


def has_gap(db: sqlite3.Connection, run: int, causes: Iterable[str]) -> bool:
    """Whether the run has a gap whose cause starts with one of these."""
    found = db.execute("SELECT cause FROM gap_rows WHERE run = ? AND call = 0", (run,))
    return any(cause.startswith(tuple(causes)) for (cause,) in found)


def still_remembered(db: sqlite3.Connection) -> list[int]:
    """The seqs of the rows of `history_rows` that a prune is to spare."""
    by_age = "SELECT session FROM history_rows GROUP BY 1 ORDER BY max(seq) DESC LIMIT -1 OFFSET ?"
    if forgotten := {key for (key,) in db.execute(by_age, (MOST_REMEMBERED,))}:
        going_on = f"SELECT DISTINCT {SESSION} FROM call_begins WHERE {SESSION} IS NOT NULL"
        forgotten -= {_hashed(name) for (name,) in db.execute(going_on)}
    kept = db.execute("SELECT seq, session FROM history_rows")
    return [seq for seq, key in kept if key not in forgotten]


def remember(chain: "Chain", removed: str) -> None:
    """Keeps the counts of the calls that meet this condition, which a prune is about to remove."""
    sql = f"""SELECT {SESSION}, {_ORIGIN}, {_ACCOUNT}, tool, role, {_DECISION}, count(*)
        FROM call_begins b WHERE {removed} AND +{SESSION} IS NOT NULL
        GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY max(seq)"""
    for name, *rest in chain.db.execute(sql).fetchall():
        chain.add("history_rows", (_hashed(name), *rest))


def _hashed(name: str) -> str:
    return name if name.startswith(_HASHED) else key_of(name)
