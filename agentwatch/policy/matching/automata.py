"""Patterns to DFAs, in the format that `tables` describes."""

from array import array
from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import NamedTuple

from agentwatch.policy.matching import patterns
from agentwatch.policy.matching.nfa import Graph
from agentwatch.policy.mistakes import PolicyError
from agentwatch.policy.tables import MAX_AUTOMATA, MAX_CELLS, START, Bit

# Literals need at most a state per byte. Wildcards multiply, so an automaton is split once it has
# this many states more than that, or takes this many steps a state: the first bounds its memory,
# the second the time spent on an attempt that fails.
SPARE_STATES = 4000
_STEPS_PER_STATE = 40
_SMALL = 8000  # bytes of patterns that are worth trying as one automaton

_CACHE_BYTES = 4 << 20

_BITS = (1 << 32) - 1
_FINAL = int(Bit.FINAL)

State = frozenset[int]
Key = tuple[tuple[str, ...], tuple[str, ...], int]  # a term without the name of its rule


class Term(NamedTuple):
    """A subject gets `bits` if it matches one of `words` and none of `excepts`."""

    words: tuple[str, ...]
    excepts: tuple[str, ...]
    bits: int
    rule: str = ""


class _TooLarge(Exception):
    pass


def build(terms: Sequence[Term], *, argv: bool = False) -> tuple[bytes, ...]:
    """As few automata as the cap allows."""
    terms = [term for term in terms if term.words]
    pending = [terms]
    if sum(len(word) for term in terms for word in term.words) > _SMALL:
        # A wide literal trie is cheap alone, and the walk leaves it early.
        pending = [[term for term in terms if _floats(term) is kind] for kind in (True, False)]
    done: list[bytes] = []
    while pending:
        group = pending.pop()
        if not group:
            continue
        automaton = _cache.automaton(frozenset(term[:3] for term in group), argv)
        if automaton is not None:
            done.append(automaton)
            if sum(map(len, done)) > 4 * MAX_CELLS:
                raise too_large(group[0].rule)
            continue
        pending += _halves(group)
        if len(done) + len(pending) > MAX_AUTOMATA:
            raise PolicyError(
                f"{group[0].rule}: the patterns here are over the limit of {MAX_AUTOMATA} automata;"
                " use fewer that have `**` twice, or start them with a folder"
            )
    return tuple(done)


def too_large(where: str) -> PolicyError:
    return PolicyError(
        f"{where}: the compiled patterns are over the limit of {MAX_CELLS * 4 >> 20} MiB;"
        " name folders in place of their files"
    )


def refuse_literals(paths: Sequence[str], where: str) -> None:
    """Raises if no automata could hold these paths, of which none lies beneath another.

    Past the place where a path parts from all others, each different ending takes a state.
    """
    words = sorted(map(patterns.encode, paths))
    shared = [0, *_shared_starts(words), 0]
    endings = sorted(word[: max(shared[n : n + 2]) : -1] for n, word in enumerate(words))
    states = sum(map(len, endings)) - sum(_shared_starts(endings))
    # However they are split, an automaton has a column for each byte in its share of them.
    share = len(words) // (2 * MAX_AUTOMATA) + 1
    starts = range(0, len(words) - share + 1, share)
    width = min((len({*b"".join(words[n : n + share])}) for n in starts), default=0)
    if states * width > MAX_CELLS:
        raise too_large(where)


def _shared_starts(words: list[bytes]) -> list[int]:
    return [len(commonprefix(pair)) for pair in pairwise(words)]  # noqa: RUF071 (not by names)


def walk(automaton: bytes, subject: bytes) -> int:
    """The bits of the state that the subject ends in."""
    cells = memoryview(automaton).cast("I")
    row = START
    for byte in subject:
        row = cells[row + cells[byte]]
    return cells[row]


def _floats(term: Term) -> bool:
    return bool(term.excepts) or any(max(word[:-1], default="") > "\xff" for word in term.words)


def _halves(group: list[Term]) -> list[list[Term]]:
    if len(group) > 1:
        return [group[len(group) // 2 :], group[: len(group) // 2]]
    term, middle = group[0], len(group[0].words) // 2
    if not middle:
        raise PolicyError(
            f"{term.rule}: this pattern is over the limit of {SPARE_STATES} states;"
            " use fewer wildcards after `**`"
        )
    return [[term._replace(words=part)] for part in (term.words[middle:], term.words[:middle])]


class _Cache:
    """Bounded by bytes, as a daemon compiles any number of policies in its life."""

    def __init__(self) -> None:
        self._built: dict[tuple[frozenset[Key], bool], bytes] = {}
        self._size = 0

    def automaton(self, terms: frozenset[Key], argv: bool) -> bytes | None:
        """None if the terms are too much for one."""
        found = self._built.get((terms, argv))
        if found is None:
            try:
                found = _Subsets(sorted(terms)).table(argv)
            except _TooLarge:
                found = b""
            size = len(found) + sum(2 * len(word) + 100 for term in terms for word in term[0])
            if self._size + size > _CACHE_BYTES:
                self._built, self._size = {}, 0
            if size <= _CACHE_BYTES:
                self._built[terms, argv] = found
                self._size += size
        return found or None


_cache = _Cache()


class _Subsets:
    """The subset construction. A mask's low half is bits; above it, a pair for each `except`."""

    def __init__(self, terms: list[Key]) -> None:
        masks: dict[str, int] = {}
        pairs: dict[tuple[tuple[str, ...], int], int] = {}
        for words, excepts, bits in terms:
            mask = pairs.setdefault((excepts, bits), 1 << 32 + 2 * len(pairs)) if excepts else bits
            for word in words:
                masks[word] = masks.get(word, 0) | mask
            for word in excepts:
                masks[word] = masks.get(word, 0) | mask << 1
        self._pairs = [(mask, bits) for (_, bits), mask in pairs.items()]
        self._matches = sum(pairs.values())
        self._graph = Graph(masks)
        self._cap = SPARE_STATES + 2 * len(self._graph.nodes)
        alphabet = {*"".join(masks), "/", "\0"} - {*patterns.STOPS, *patterns.OPTIONS}
        self._columns = {char: column for column, char in enumerate(sorted(alphabet), 2)}
        self._width = len(alphabet) + 2
        self._rows: dict[State, int] = {}
        self._states: list[State] = []
        self._steps = 0

    def table(self, argv: bool) -> bytes:
        cells = array("I", [self._columns.get(chr(byte), 1) for byte in range(256)])
        self._row_of(self._graph.closure(self._graph.root))
        for state in self._states:  # grows as rows name new states
            cells.extend(self._row(state, len(cells)))
            if len(self._states) > self._cap or self._steps > self._cap * _STEPS_PER_STATE:
                raise _TooLarge
            if len(self._states) * self._width > MAX_CELLS:
                raise _TooLarge
        if argv:
            self._mark_may_forbid(cells)
        return cells.tobytes()

    def _row(self, state: State, offset: int) -> "array[int]":
        graph = self._graph
        accept = 0
        moves: dict[str, State] = {}
        loops: list[tuple[str, State]] = []
        for number in state:
            mask, edges, stops = graph.nodes[number]
            accept |= mask
            if stops is not None:
                loops.append((stops, graph.closure(number)))
            for token, child in edges:
                if token <= "\xff":
                    live = graph.closure(child)
                    moves[token] = moves[token] | live if token in moves else live
        other: State = frozenset().union(*(live for _, live in loops))
        stopping = {char for stops, _ in loops for char in stops}
        row = array("I", [self._row_of(other)]) * self._width
        for char in sorted(stopping.union(moves)):
            stay = other
            if char in stopping:
                stay = frozenset().union(*(live for stops, live in loops if char not in stops))
            target = moves.get(char, stay)
            row[self._columns[char]] = self._row_of(target | stay if stay else target)
        self._steps += len(state) + (len(moves) + 1) * (len(other) // 8 + 1)
        row[0] = offset
        final = _FINAL if row.count(offset) == self._width else 0
        row[0] = self._bits(accept) | final
        return row

    def _row_of(self, state: State) -> int:
        row = self._rows.get(state)
        if row is None:
            lean = self._prune(state) if len(state) > 1 or self._pairs else state
            row = self._rows.get(lean)
            if row is None:
                row = self._rows[lean] = START + len(self._states) * self._width
                self._states.append(lean)
            self._rows[state] = row
        return row

    def _prune(self, state: State) -> State:
        """Drop the nodes that can no longer change the verdict."""
        graph = self._graph
        settled = reach = 0
        for number in state:
            accept, _, stops = graph.nodes[number]
            reach |= graph.reach[number]
            if stops == "":
                settled |= accept
        moot = 0
        for mask, bits in self._pairs:
            if not reach & mask or settled & mask << 1 or not bits & ~settled:
                moot |= mask * 3
        if not settled and not moot & reach:
            return state
        kept = {number for number in state if graph.reach[number] & ~(settled | moot)}
        # A kept node may still lead to a dropped pair's match, so a settled `except` has to stay.
        left = 0
        for number in kept:
            left |= graph.reach[number]
        settled &= ~moot | (left & self._matches) << 1
        if settled:
            kept.add(graph.node(settled, (), ""))
        return frozenset(kept)

    def _bits(self, accept: int) -> int:
        found = accept & _BITS
        if accept > _BITS:
            for mask, bits in self._pairs:
                if accept & mask * 3 == mask:
                    found |= bits
        return found

    def _mark_may_forbid(self, cells: "array[int]") -> None:
        rows = range(START, len(cells), self._width)
        pending = [row for row in rows if cells[row] & int(Bit.FORBID_EXEC)]
        sources: dict[int, list[int]] = {}
        for row in rows if pending else ():
            for target in set(cells[row + 1 : row + self._width]):
                sources.setdefault(target, []).append(row)
        while pending:
            for row in sources.pop(pending.pop(), ()):
                cells[row] |= int(Bit.MAY_FORBID)
                pending.append(row)
