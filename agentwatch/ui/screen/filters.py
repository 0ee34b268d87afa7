"""What is typed after `f`: terms such as `tool:shell` and `-op:read`, and plain text."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from agentwatch.records import outcomes
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run

Facts = Mapping[str, Sequence[str | None]]

ACTION_KEYS = ("op", "path", "host", "program")
KEYS = ("tool", "role", "call", "run", "session", "user", "state", "severity", *ACTION_KEYS)
_IN_PART = ("path", "host", "program")  # a value need only occur in these
_TERM = re.compile(rf'(?:^|\s+)(-?)({"|".join(KEYS)}):(?:"([^"]+)"|(\S+))', re.IGNORECASE)


class FilterTerm(NamedTuple):
    key: str
    value: str
    negated: bool

    def holds(self, facts: Facts) -> bool:
        """`*` is the only wildcard."""
        pattern = re.sub(r"[\[?]", r"[\g<0>]", self.value)
        pattern = f"*{pattern}*" if self.key in _IN_PART else pattern
        return any(
            fnmatchcase(fact.casefold(), pattern) for fact in facts.get(self.key, ()) if fact
        )


class RowFilter(NamedTuple):
    terms: tuple[FilterTerm, ...]
    text: str

    @property
    def is_on_actions(self) -> bool:
        return any(term.key in ACTION_KEYS for term in self.terms)

    @property
    def needs_action(self) -> bool:
        """Whether a call with no action that fits is left out."""
        return any(term.key in ACTION_KEYS and not term.negated for term in self.terms)

    def fits(self, facts: Facts, keys: Sequence[str] = KEYS) -> bool:
        """Of the terms on `keys`, one must hold for each key, and none that is negated."""
        terms = [term for term in self.terms if term.key in keys]
        wanted = {term.key for term in terms if not term.negated}
        met = [term for term in terms if term.holds(facts)]
        return not any(term.negated for term in met) and {term.key for term in met} == wanted

    def is_in(self, text: str) -> bool:
        return self.text.casefold() in text.casefold()


@lru_cache(maxsize=8)
def parse(typed: str) -> RowFilter:
    """Anything that is no term is text, so `http://host` needs no quotes."""
    terms = (
        FilterTerm(key.lower(), (quoted or bare).casefold(), bool(minus))
        for minus, key, quoted, bare in _TERM.findall(typed)
    )
    return RowFilter(tuple(terms), _TERM.sub("", typed).strip())


def of_run(run: Run | None) -> dict[str, Sequence[str | None]]:
    """A run goes by its name, and by its id or the first characters of that."""
    if run is None:
        return {}
    starts = [run.id[:length] for length in range(4, len(run.id) + 1)]
    return {"run": [run.name, run.id, *starts], "user": [run.user], "session": [run.session]}


def of_call(call: Call | None, run: Run | None) -> dict[str, Sequence[str | None]]:
    if call is None:
        return of_run(run)
    own: Facts = {"tool": [call.tool], "role": [call.role], "call": [call.id, call.uid]}
    return {**of_party(call, run), **own}


def of_party(record: Call | Incident, run: Run | None) -> dict[str, Sequence[str | None]]:
    """`user` is the run's account, and also whom the call was for."""
    session = record.session or (run.session if run else None)
    return of_run(run) | {"session": [session], "user": [record.user, run.user if run else None]}


def of_event(event: Event) -> Facts:
    peers = [outcomes.host_port(host, event.port) for host in (event.host, event.address) if host]
    programs = [event.program, event.path if event.op == "exec" else None]
    return {"op": [event.op], "path": [*event.paths, event.url], "host": peers, "program": programs}
