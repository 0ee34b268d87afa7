"""Threat signals on a call, and the block on an argument that carries a labelled result."""

import sqlite3
import threading
from collections.abc import Collection, Mapping
from typing import Any

from agentwatch.analysis.threats.heuristics import IN_ARGUMENTS, IN_RESULTS, strings
from agentwatch.analysis.threats.labelled_results import MAX_CHECKED, LabelledResults, TooLong
from agentwatch.policy.judge.admission import Screening
from agentwatch.records.call import Signal

_ROLES_KEPT = 1024  # the latest call ids of a run whose role is remembered
_MAX_SIGNALS = 16
_FORGOTTEN = "this session's have made room for those of later sessions; begin a new one"


def signal(kind: str, detail: str) -> Signal:
    return {"kind": kind, "detail": detail}


def shown(value: object) -> str:
    """An agent's name for something, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def in_result(text: str, place: str = "the result") -> list[Signal]:
    return [signal(kind, f"{place} {name}") for kind, name in IN_RESULTS.find(text)]


def in_arguments(args: Mapping[str, Any]) -> list[Signal]:
    found: list[Signal] = []
    for key, value in args.items():
        text = value if isinstance(value, str) else "\n".join(strings(value))
        for kind, name in IN_ARGUMENTS.find(text):
            what = f"holds {name}" if kind == "secret_in_arguments" else name
            found.append(signal(kind, f"argument {shown(key)} {what}"))
        if len(found) >= _MAX_SIGNALS:
            break
    return found


class Signals:
    """Thread-safe. `path` names a file in which labelled results survive a restart."""

    def __init__(self, path: str = "") -> None:
        self._custody = LabelledResults(path)
        self._lock = threading.Lock()
        self._roles: dict[str, dict[int, str]] = {}
        self._unkept: dict[str, set[str]] = {}

    def on_begin(
        self,
        run_id: str,
        tool: str,
        call_id: str | None,
        role: str | None,
        args: Mapping[str, Any],
        refuses: Collection[str],
        session: str | None = None,
    ) -> Screening:
        found = in_arguments(args)
        if call_id and role:
            found += self._role_change(run_id, (session, tool, call_id), role)
        if not self._custody.labels(run_id) and run_id not in self._unkept:
            return Screening(found)
        carried = self._carried(run_id, session, args)
        found += [signal("labelled_argument", detail) for detail in carried.values()]
        block = next(
            (
                f"{tool} refuses {label}, and {carried[label]}"
                for label in refuses
                if label in carried
            ),
            None,
        )
        return Screening(found, block, tuple(carried))

    def on_end(
        self,
        run_id: str,
        tool: str,
        call_uid: str,
        labels: Collection[str],
        result: str | None,
        session: str | None = None,
    ) -> list[Signal]:
        if not result:
            return []
        if labels:
            try:
                self._custody.remember(
                    run_id, session, labels, f"{shown(tool)} (call {call_uid})", result
                )
            except sqlite3.Error:
                self._unkept.setdefault(run_id, set()).update(labels)
        return in_result(result)

    def forget(self, run_id: str) -> None:
        with self._lock:
            self._roles.pop(run_id, None)
        self._unkept.pop(run_id, None)
        self._custody.forget(run_id)

    def _role_change(self, run_id: str, call: tuple[str | None, ...], role: str) -> list[Signal]:
        key, now = hash(call), shown(role)
        with self._lock:
            roles = self._roles.setdefault(run_id, {})
            before = roles.pop(key, now)
            roles[key] = now
            if len(roles) > _ROLES_KEPT:
                del roles[next(iter(roles))]
        if before == now:
            return []
        return [signal("role_changed", f"this call id came as {before} before, and now as {now}")]

    def _carried(self, run_id: str, session: str | None, args: Mapping[str, Any]) -> dict[str, str]:
        """Each label that the arguments carry, or cannot be shown not to, with the reason."""
        doubts = dict.fromkeys(tuple(self._unkept.get(run_id, ())), "a result could not be kept")
        sources: dict[str, str] = {}
        labels = self._custody.labels(run_id)
        try:
            among = self._custody.of_session(run_id, session)
            labels = frozenset(each.label for each in among)
            doubts |= {each.label: _FORGOTTEN for each in among if each.is_forgotten}
            if among:
                sources = self._custody.find(among, list(strings(list(args.values()))))
        except TooLong:
            why = f"they are over the limit of {MAX_CHECKED} characters or comparisons"
            doubts.update(dict.fromkeys(labels, why))
        except sqlite3.Error as error:
            doubts.update(dict.fromkeys(labels, str(error)))
        carried = {
            label: f"the arguments could not be checked for results labelled {label}: {why}"
            for label, why in doubts.items()
        }
        for label, source in sources.items():
            carried[label] = f"an argument carries the result of {source}, labelled {label}"
        return dict(sorted(carried.items()))
