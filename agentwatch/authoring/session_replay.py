"""Each call's history in a recorded run, as it would have been under another policy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from agentwatch.authoring.history import History
from agentwatch.core.party import Party
from agentwatch.policy.judge.admission import Admission
from agentwatch.policy.judge.circumstances import (
    PENDING,
    Circumstances,
    Deed,
    Tally,
    deed,
    tally_of,
)
from agentwatch.records.call import Call
from agentwatch.store.sessions import Counted


@dataclass
class _Past:
    counts: Tally = field(default_factory=Tally)
    waiting: list[tuple[str, Deed]] = field(default_factory=list)  # until when, and what then
    through: int = 0  # the seq up to which the calls of other runs are counted


class SessionReplay:
    """Give it the run's calls in order. Those of other runs count as they were recorded."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._pasts: dict[tuple[str, str | None], _Past] = {}
        self._absent: set[str | None] = set()

    def of(self, call: Call) -> Circumstances:
        return Circumstances(Party(call.session, call.user), partial(self._tally, call))

    def add(self, call: Call, admission: Admission) -> None:
        """A call within one that is blocked would not have been made."""
        is_absent = call.parent in self._absent
        waits = admission.wait is not None and call.decided
        decision = "block" if waits and call.blocked else admission.decision
        decision = call.decision if call.hosted else decision
        if is_absent or decision == "block":
            self._absent.add(call.uid)
        if is_absent:
            return
        what = deed(call.tool, call.role, decision)
        past = self._past(call, call.origin)
        if waits:
            past.waiting.append((waits, what))
        else:
            past.counts[what] += 1
        if call.intent:  # which stands for the gateway's call too
            self._past(call, "gateway").counts[what] += 1

    def _past(self, call: Call, origin: str) -> _Past:
        return self._pasts.setdefault((origin, _session(call)), _Past())

    def _tally(self, call: Call) -> Tally:
        past = self._past(call, call.origin)
        if call.session is not None:
            past.counts += tally_of(
                each[1:] for each in self._history.elsewhere(call, past.through)
            )
            past.through = call.begin_seq
        past.counts.update(what for until, what in past.waiting if until <= call.started)
        past.waiting = [each for each in past.waiting if each[0] > call.started]
        return past.counts + Tally((*what[:2], PENDING) for _, what in past.waiting)


def read_ahead(history: History) -> Callable[[Call, int], list[Counted]]:
    """The history's `elsewhere`, for when its store is closed."""
    through: dict[tuple[str, str | None], int] = {}
    found: dict[tuple[str, str | None], list[tuple[int, Counted]]] = {}
    for call in history.calls.values():
        if call.session is not None:
            key = call.origin, _session(call)
            since = history.elsewhere(call, through.get(key, 0))
            found.setdefault(key, []).extend((call.begin_seq, each) for each in since)
            through[key] = call.begin_seq
    return lambda call, after: [
        each for seq, each in found[call.origin, _session(call)] if after < seq <= call.begin_seq
    ]


def _session(call: Call) -> str | None:
    """Masked ones differ only in their keys."""
    return call.more.get("session_key") or call.session
