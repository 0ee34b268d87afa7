"""The last step before the store, so that whatever judges a record sees it as it was."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, cast

from agentwatch.core.party import Party
from agentwatch.policy.judge.redact import Redactor
from agentwatch.store import sessions
from agentwatch.store.write.event_row import EventRow, Extra

DEFAULT = Redactor(())

# Fields that agentwatch itself makes, and that readers rely on. Any other is masked, so that a new
# field is masked until someone decides otherwise.
_OWN = frozenset(
    {
        "uid",
        "decision",
        "outcome",
        "origin",
        "attribution",
        "engine",
        "mode",
        "op",
        "kind",
        "protocol",
    }
    | {"sha256", "policy_sha256", "result_sha256", "severity", "action", "network", "attempted"}
    | {"address", "syscall", "labels", "taints", "refuses", "temporary", "new_temporary", "alert"}
    | {"secret", "withheld"}  # names, which look like what is masked
    | {"trace_id", "parent_span_id", "traceparent"}  # checked to be hex digits of a fixed length
    # These are masked where they are made, as people see them before they are stored.
    | {"args", "constrained_args", "argv", "command"}
)
_WHOLE_RECORDS = ("policy", "changes")  # a policy's hash is of its text; changes come masked
_OWN_BY_KIND = {"run_start": "id", "wait": "id", "action": "target"}
_PATHS = frozenset({"path", "new_path", "cwd", "program", "known_as", "target", "under", "file"})

_actor, _kind, _path, _extra = map(itemgetter, range(1, 5))


def record(kind: str, fields: Mapping[str, Any], redact: Redactor) -> Mapping[str, Any]:
    if kind in _WHOLE_RECORDS:
        return fields
    masked = fields
    if "masked_party" in fields:  # by a gateway's own policy
        masked = {**fields, **Party(*fields["masked_party"])._asdict(), "masked_party": None}
    if redact.may_change(_texts(masked)):
        masked = _masked("", masked, redact)
        if own := _OWN_BY_KIND.get(kind):
            masked = {**masked, own: fields[own]}
    if (session := fields.get("session")) and sessions.needs_key(session, masked["session"]):
        masked = {**masked, "session_key": sessions.key_of(session)}
    if fields.get("bound"):
        masked = {**masked, "bound": _bound(fields["bound"], redact)}
    return masked


def events(rows: Sequence[EventRow], by_run: Mapping[int, Redactor]) -> Sequence[EventRow]:
    """One search of the whole batch settles it for most."""
    texts = [*filter(None, map(_path, rows))]
    texts += [actor.program for actor in set(map(_actor, rows)) if actor.program]
    texts += [kind.rule for kind in set(map(_kind, rows)) if kind.rule]
    texts += chain.from_iterable(map(_texts, filter(None, map(_extra, rows))))
    redactors = {each.own: each for each in by_run.values()} or {(): DEFAULT}
    suspects = set[str]().union(*(each.suspects(texts) for each in redactors.values()))
    if not suspects:
        return rows
    return [
        _event(row, by_run.get(row.actor.run, DEFAULT), suspects)
        if row.path in suspects
        or row.actor.program in suspects
        or row.kind.rule in suspects
        or row.extra
        else row
        for row in rows
    ]


def _event(row: EventRow, redact: Redactor, suspects: set[str]) -> EventRow:
    time, actor, kind, path, extra, repeats = row
    if actor.program in suspects:
        actor = actor._replace(program=redact.path(actor.program))
    if kind.rule in suspects:
        kind = kind._replace(rule=redact.path(kind.rule))
    if extra and not suspects.isdisjoint(_texts(extra)):
        extra = cast(Extra, _masked("", extra, redact))
    return EventRow(
        time, actor, kind, redact.path(path) if path in suspects else path, extra, repeats
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for name, item in value.items():
            if item and name not in _OWN and name != "bound" and not isinstance(item, int):
                yield from _texts(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)


def _masked(name: str, value: Any, redact: Redactor) -> Any:
    if name in _OWN or name == "bound":
        return value
    if isinstance(value, dict):
        return {key: _masked(key, item, redact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(name, item, redact) for item in value]
    return redact.path(value) if name in _PATHS and isinstance(value, str) else redact(value)


def _bound(bound: Any, redact: Redactor) -> Any:
    """Its paths as events will have them, so that its rules still fit those."""
    suspects = redact.suspects([text for text in _strings(bound) if text.startswith("/")])

    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: masked(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(masked, value))
        return redact.path(value) if isinstance(value, str) and value in suspects else value

    return masked(bound) if suspects else bound


def _strings(value: Any) -> list[str]:
    found, left = [], [value]
    while left:
        if type(item := left.pop()) is str:
            found.append(item)
        elif isinstance(item, dict | list | tuple):
            left += item.values() if isinstance(item, dict) else item
    return found
