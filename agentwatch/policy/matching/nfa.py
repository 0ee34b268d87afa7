"""Words as one graph that shares both their beginnings and their endings.

Sharing beginnings keeps the sets of the subset construction small. Sharing endings makes equal
futures the same node, so the DFA needs no minimising pass: for literals it is minimal as built.
"""

from collections.abc import Mapping
from os.path import commonprefix

from agentwatch.policy.matching.patterns import OPTIONS, STOPS

Edges = tuple[tuple[str, int], ...]


class Graph:
    """A node accepts with a mask, has edges, and may repeat on all bytes but its stops."""

    def __init__(self, words: Mapping[str, int]) -> None:
        self.nodes: list[tuple[int, Edges, str | None]] = []
        self.reach: list[int] = []  # every mask that a node can still lead to
        self._numbers: dict[tuple[int, Edges, str | None], int] = {}
        self._closures: dict[int, frozenset[int]] = {}
        self.root = self._add(words)

    def node(self, accept: int, edges: Edges = (), stops: str | None = None) -> int:
        key = (accept, edges, stops)
        number = self._numbers.setdefault(key, len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(key)
            for _, child in edges:
                accept |= self.reach[child]
            self.reach.append(accept)
        return number

    def closure(self, number: int) -> frozenset[int]:
        """The nodes that are live, without reading a byte, when this one is."""
        known = self._closures.get(number)
        if known is not None:
            return known
        accept, edges, stops = self.nodes[number]
        # Edges are sorted, so wildcards come last. A node with nothing else is only a junction.
        live = {number} if accept or stops is not None or edges[0][0] <= "\xff" else set()
        for token, child in edges:
            if token in STOPS:
                live |= self.closure(self.node(*self.nodes[child][:2], STOPS[token]))
            elif token in OPTIONS:
                live |= self.closure(child) | self.closure(self._chain(OPTIONS[token], child))
        known = self._closures[number] = frozenset(live)
        return known

    def _chain(self, word: str, end: int) -> int:
        for token in reversed(word):
            end = self.node(0, ((token, end),))
        return end

    def _add(self, words: Mapping[str, int]) -> int:
        """In sorted order, a branch that the next word leaves is complete and can be shared."""
        branches: list[tuple[int, int, list[tuple[str, int]]]] = [(0, 0, [])]  # depth, mask, edges
        last = ""
        for word in [*sorted(words), ""]:
            shared = len(commonprefix((last, word)))  # noqa: RUF071 (words, not paths)
            while branches[-1][0] > shared:
                depth, accept, edges = branches.pop()
                if branches[-1][0] < shared:
                    branches.append((shared, 0, []))
                fork = branches[-1][0]
                child = self._chain(last[fork + 1 : depth], self.node(accept, tuple(edges)))
                branches[-1][2].append((last[fork], child))
            if word:
                branches.append((len(word), words[word], []))
            last = word
        return self.node(0, tuple(branches[0][2]))
