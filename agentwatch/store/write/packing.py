"""Events as compact rows: what they share is stored once, and spans say where a call's are."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from operator import itemgetter
from typing import Any

from agentwatch.records import values
from agentwatch.store.chain import Chain
from agentwatch.store.hashing import EventColumns
from agentwatch.store.write.event_row import Actor, EventRow, Kind

_TIME, _ACTOR, _KIND, _PATH, _EXTRA, _REPEATS = map(itemgetter, range(len(EventRow._fields)))

# A query for one call reads whole spans, so this bounds what it reads in vain.
BATCH = 1000
# Forgetting only means that a string is stored again. These keep the caches to a few megabytes.
_MAX_ENTRIES = 4096
_MAX_CHARACTERS = 1 << 20

_NO_PATH = (None, "/", "")
_NO_FOLDER = ()  # stands for the folder of a path with no slash


class _Interned(dict[Any, int]):
    """A value's seq. One that is not known yet is stored."""

    def __init__(self, store: Callable[[Any], int]) -> None:
        self._store = store

    def __missing__(self, key: Any) -> int:
        seq = self[key] = self._store(key)
        return seq


@dataclass(slots=True)
class Span:
    """The events of one call, or of one run outside its calls, within one batch."""

    run: int
    call: int
    first: int
    last: int
    events: int
    earliest: int
    latest: int
    breaches: int = 0
    first_breach: int | None = None
    last_breach: int | None = None
    breach_time: int = 0


class Packer:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self.strings = _Interned(self._store_string)
        self._folders = _Interned(self._store_folder)
        self._actors = _Interned(self._store_actor)
        self._kinds = _Interned(self._store_kind)
        self._owners: dict[int, tuple[int, int]] = {}
        self._breaching: set[int] = set()
        self._characters = 0

    def forget(self) -> None:
        """Refer to no earlier row again: it may have been rolled back or pruned."""
        for cache in self.strings, self._folders, self._actors, self._kinds, self._owners:
            cache.clear()
        self._breaching.clear()
        self._characters = 0

    def trim(self) -> None:
        entries = len(self.strings) + len(self._actors) + len(self._kinds)
        if entries > _MAX_ENTRIES or self._characters > _MAX_CHARACTERS:
            self.forget()

    def add(self, events: Sequence[EventRow]) -> list[Span]:
        """Store at most BATCH events, and return their spans."""
        self.trim()
        times, counts = _integers(list(map(_TIME, events))), _integers(list(map(_REPEATS, events)))
        paths, extras = list(map(_PATH, events)), list(map(_EXTRA, events))
        if not values.is_clean("".join(filter(None, paths))):
            _set_aside_exact(paths, extras)
        folders, names = self._split(paths)
        actors = list(map(self._actors.__getitem__, map(_ACTOR, events)))
        kinds = list(map(self._kinds.__getitem__, map(_KIND, events)))
        texts = [""] * len(events)
        for index in compress(range(len(events)), extras):
            texts[index] = values.to_json(values.with_exact(extras[index]))
        batch = self._chain.seq + 1
        seqs = list(range(batch, batch + len(events)))
        columns = EventColumns(seqs, times, actors, kinds, folders, names, counts, texts)
        self._chain.add_events(columns)
        spans = self._spans(columns)
        for s in spans:
            place = (batch, s.run, s.call, s.first, s.last, s.events, s.earliest, s.latest)
            self._chain.add("spans", (*place, s.breaches, s.first_breach, s.last_breach))
        return spans

    def _split(self, paths: list[str | None]) -> tuple[list[int], Sequence[str]]:
        parts: list[Any] = [_NO_PATH if path is None else path.rpartition("/") for path in paths]
        heads: Iterator[Any] = map(itemgetter(0), parts)
        if not all(map(itemgetter(1), parts)):
            heads = (head if slash else _NO_FOLDER for head, slash, _ in parts)
        return list(map(self._folders.__getitem__, heads)), list(map(itemgetter(2), parts))

    def _spans(self, events: EventColumns) -> list[Span]:
        seqs, times = events.seq, events.time
        distinct = {self._owners[actor] for actor in set(events.actor)}
        owners: Any
        if len(distinct) == 1:
            owner = distinct.pop()
            owners = repeat(owner)
            spans = {owner: Span(*owner, seqs[0], seqs[-1], len(seqs), min(times), max(times))}
        else:
            owners = list(map(self._owners.__getitem__, events.actor))
            members: dict[tuple[int, int], list[int]] = {owner: [] for owner in distinct}
            for index, owner in enumerate(owners):
                members[owner].append(index)
            spans = {}
            for owner, own in sorted(members.items(), key=itemgetter(1)):
                when = [times[index] for index in own]
                ends = seqs[own[0]], seqs[own[-1]]
                spans[owner] = Span(*owner, *ends, len(own), min(when), max(when))
        if not self._breaching.isdisjoint(events.kind):
            for seq, time, kind, owner in zip(seqs, times, events.kind, owners, strict=False):
                if kind in self._breaching:
                    span = spans[owner]
                    if not span.breaches:
                        span.first_breach, span.breach_time = seq, time
                    span.breaches += 1
                    span.last_breach = seq
        return list(spans.values())

    def _store_string(self, value: str | None) -> int:
        if value is None:
            return 0
        self._characters += len(value)
        return self._chain.add("strings", (values.clean(value),))

    def _store_folder(self, head: Any) -> int:
        return self.strings[None if head is None else "" if head is _NO_FOLDER else head + "/"]

    def _store_actor(self, actor: Actor) -> int:
        run, call, pid, tid, ppid = map(_integer, actor[:-1])
        program = actor.program
        exact = None if program is None or values.is_clean(program) else values.b64(program)
        self._characters += len(program or "")
        owner = (run or 0, call or 0)
        seq = self._chain.add("actors", (*owner, pid, tid, ppid, self.strings[program], exact))
        self._owners[seq] = owner
        return seq

    def _store_kind(self, kind: Kind) -> int:
        words = (kind.op, kind.verdict, kind.rule, kind.outcome)
        texts = [None if word is None else values.clean(str(word)) for word in words]
        numbers = map(_integer, (kind.prevented, kind.path_resolved, kind.errno))
        seq = self._chain.add("kinds", (*texts, *numbers))
        if kind.verdict == "breach":
            self._breaching.add(seq)
        return seq


def _integer(value: Any) -> int | None:
    return None if value is None else max(-(1 << 63), min(int(value), (1 << 63) - 1))


def _integers(column: list[Any]) -> list[int]:
    try:
        struct.pack(f"{len(column)}q", *column)
    except struct.error:
        return [_integer(value) or 0 for value in column]
    return column


def _set_aside_exact(paths: list[str | None], extras: list[Any]) -> None:
    for index, path in enumerate(paths):
        if path is not None and not values.is_clean(path):
            paths[index] = values.clean(path)
            extras[index] = {**(extras[index] or {}), "path_b64": values.b64(path)}
