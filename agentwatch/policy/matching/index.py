"""Which rule names a path. The kernel only knows that some rule did."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Generic, NamedTuple, TypeVar

from agentwatch.policy.matching import automata, patterns

T = TypeVar("T")

_MAX_FOLDERS = 1024
_NO_NAME = "\0"


class Matcher:
    """Bound patterns less their exceptions, by the automata that the kernel would be given."""

    def __init__(self, words: Iterable[str], excepts: Iterable[str] = (), rule: str = "") -> None:
        self._term = automata.Term(tuple(words), tuple(excepts), 1, rule)

    @cached_property
    def _automata(self) -> tuple[bytes, ...]:
        return automata.build([self._term])

    def matches(self, subject: str) -> bool:
        data = patterns.encode(subject)
        return any(automata.walk(automaton, data) & 1 for automaton in self._automata)


@lru_cache(maxsize=256)
def path_matcher(bound: tuple[str, ...], excepts: tuple[str, ...] = ()) -> Matcher:
    return Matcher(map(patterns.path_word, bound), map(patterns.path_word, excepts))


class _Hint(NamedTuple):
    """What a name must be for a pattern to treat it unlike the other names in its folder."""

    name: str | None = None
    prefix: str | None = None
    suffix: str | None = None


class _Glob(NamedTuple):
    rank: int
    start: str
    needle: str  # text that any match holds, which spares most paths the automaton
    matcher: Matcher


class _Folder(NamedTuple):
    ordinary: int
    names: frozenset[str]
    # By their first character and by their last, as most names then need no look at any.
    prefixes: dict[str, tuple[str, ...]]
    suffixes: dict[str, tuple[str, ...]]


class PathIndex(Generic[T]):
    """The first of a ranked list of rules to match, remembered per folder."""

    def __init__(
        self, rules: Iterable[tuple[tuple[str, ...], tuple[str, ...], T]], otherwise: T
    ) -> None:
        self._answers: list[T] = []
        self._exact: dict[str, int] = {}
        self._trees: dict[str, int] = {}
        self._globs: list[_Glob] = []
        self._hints: dict[str, set[_Hint]] = {}  # by the globs' start
        self._folders: dict[str, _Folder] = {}
        self._alike: dict[tuple[int, tuple[str, ...] | None], _Folder] = {}  # folders share these
        for rank, (bound, excepts, answer) in enumerate(rules):
            self._answers.append(answer)
            for pattern in bound:
                self._add(rank, pattern, excepts)
        self._answers.append(otherwise)
        self._starts_in: dict[str, list[str]] = {}
        for start in self._hints:
            self._starts_in.setdefault(start.rpartition("/")[0], []).append(start)
        self._literals = self._exact.keys() | self._trees.keys()
        self._named: Callable[[str], int] = lru_cache(maxsize=_MAX_FOLDERS)(self._search)

    def _add(self, rank: int, pattern: str, excepts: tuple[str, ...]) -> None:
        head, rest = patterns.split(pattern)
        if not excepts and rest in ("", "**") and head.startswith("/"):
            (self._trees if rest else self._exact).setdefault(head, rank)
            return
        start, needle, hints, matcher = _glob(pattern, excepts)
        self._globs.append(_Glob(rank, start, needle, matcher))
        self._hints.setdefault(start, set()).update(hints)

    def find(self, path: str) -> T:
        parent, _, name = path.rpartition("/")
        ordinary, names, prefixes, suffixes = self._folders.get(parent) or self._enter(parent)
        if (
            name in names
            or path in self._literals
            or name.endswith(suffixes.get(name[-1:], suffixes[""]))
            or name.startswith(prefixes.get(name[:1], prefixes[""]))
        ):
            return self._answers[self._named(path)]
        return self._answers[ordinary]

    def _enter(self, parent: str) -> _Folder:
        if len(self._folders) >= _MAX_FOLDERS:
            self._folders.clear()
            self._alike.clear()
        inner = parent + "/"
        starts = None  # for the root and its children, or an abstract socket
        if parent.startswith("/"):
            starts = (*filter(inner.startswith, self._hints), *self._starts_in.get(parent, ()))
        key = self._search(inner + _NO_NAME), starts
        folder = self._alike.get(key) or self._alike.setdefault(key, self._folder(*key))
        self._folders[parent] = folder
        return folder

    def _folder(self, ordinary: int, starts: tuple[str, ...] | None) -> _Folder:
        hints = [_Hint(suffix="")]
        if starts is not None:
            hints = [hint for start in starts for hint in self._hints[start]]
        return _Folder(
            ordinary,
            frozenset(hint.name for hint in hints if hint.name is not None),
            _by_character({hint.prefix for hint in hints if hint.prefix is not None}, 0),
            _by_character({hint.suffix for hint in hints if hint.suffix is not None}, -1),
        )

    def _search(self, path: str) -> int:
        best = self._exact.get(path, len(self._answers) - 1)
        above = path
        while above:
            best = min(best, self._trees.get(above, best))
            above = above.rpartition("/")[0]
        if path.startswith("/"):
            best = min(best, self._trees.get("/", best))
        for glob in self._globs:
            if glob.rank >= best:
                break
            if path.startswith(glob.start) and glob.needle in path and glob.matcher.matches(path):
                return glob.rank
        return best


@lru_cache(maxsize=512)
def _glob(pattern: str, excepts: tuple[str, ...]) -> tuple[str, str, tuple[_Hint, ...], Matcher]:
    """Its start, needle, hints and matcher. Each run's indexes have much the same globs."""
    head, rest = patterns.split(pattern)
    hints = tuple(filter(None, map(_hint, (pattern, *excepts))))
    parts = [part.strip("/") for part in patterns.fragments(rest) if part.isascii()]
    matcher = Matcher([patterns.path_word(pattern)], map(patterns.path_word, excepts))
    return head if head.startswith("/") else "", max(parts, key=len, default=""), hints, matcher


def _by_character(texts: set[str], at: int) -> dict[str, tuple[str, ...]]:
    """Under "" is what holds for any other character."""
    if "" in texts:
        return {"": ("",)}
    return {"": ()} | {key[at]: tuple(t for t in texts if t[at] == key[at]) for key in texts}


def _hint(pattern: str) -> _Hint | None:
    """From the last name of a pattern that says anything. None if all names are alike to it."""
    names = pattern.split("/")
    while len(names) > 1 and names[-1] == "**":
        names.pop()
    last = names[-1]
    parts = patterns.fragments(last)
    if len(parts) == 1:
        return _Hint(name=parts[0])
    if last == "*":
        return None
    if parts[-1] and parts[-1].isascii():
        return _Hint(suffix=parts[-1])
    if parts[0].isascii() and "**" not in last:
        return _Hint(prefix=parts[0])
    return _Hint(suffix="")
