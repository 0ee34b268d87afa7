"""Holds one run's deeds against those of others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from agentwatch.authoring.compare.deeds import FILE_VERBS, DeedRecord, RunDeed, RunDeeds
from agentwatch.authoring.history import History
from agentwatch.authoring.learn import anchors, folding, ports
from agentwatch.authoring.learn.anchors import ANY
from agentwatch.authoring.learn.needs import Evidence
from agentwatch.authoring.learn.varying import Generaliser
from agentwatch.records.event import Event

_Deeds = dict[RunDeed, DeedRecord]

_EXAMPLES = 3
_ORDER = (
    "tamper",
    "connect",
    "resolve",
    "http",
    "listen",
    "exec",
    "delete",
    "write",
    "read",
    "call",
)
# A deed is no news to a tool that has done one of these to the same thing.
_COVERED_BY = {"read": ("read", "write", "exec"), "resolve": ("resolve", "connect")}


@dataclass
class Novelty:
    tool: str | None
    op: str
    target: str
    count: int = 0  # of actions
    is_breach: bool = False
    first: Event | None = None
    examples: list[str] = field(default_factory=list)  # where the target stands for other names


def news(history: History, others: Sequence[History]) -> list[Novelty]:
    """Hosts come first, then programs and files."""
    evidence = Evidence([])
    runs = [RunDeeds(each, evidence) for each in (history, *others)]
    own, *earlier = (run.found for run in runs)
    left = {each for run in runs[1:] for each in run.made}  # and now found there
    own = {
        deed: each
        for deed, each in own.items()
        if each.is_breach or (deed.tool, deed.name) not in left
    }
    known: _Deeds = {}
    for deeds in earlier:
        known |= {d: each for d, each in deeds.items() if each.is_argument or d not in known}
    paths = {deed for deed in (*own, *known) if deed.port is None and deed.verb != "call"}
    programs = {deed.name for deed in paths if deed.verb == "exec"}
    names = Generaliser({deed.name for deed in paths}, evidence, programs)
    baseline = _Baseline(known, names, evidence)
    fresh = {deed: each for deed, each in own.items() if not baseline.has(deed, each)}
    found = _merged(dict(_without_echoes(fresh)), names, evidence)
    return sorted(found, key=lambda each: (_ORDER.index(each.op), each.tool or "", each.target))


class _Baseline:
    def __init__(self, deeds: _Deeds, names: Generaliser, evidence: Evidence) -> None:
        self._names, self._evidence = names, evidence
        self._general: dict[tuple[str | None, str], set[str]] = defaultdict(set)
        self._ports: dict[tuple[str | None, str, str], set[int]] = defaultdict(set)
        self._trees: dict[tuple[str | None, str], set[str]] = defaultdict(set)
        self._chosen: set[tuple[str | None, str, str | None]] = set()  # folders, by arguments
        self._exact = deeds.keys()
        for deed, record in deeds.items():
            if deed.port is not None:
                self._ports[deed.tool, deed.verb, deed.name].add(deed.port)
            elif not record.is_breach or deed.verb not in FILE_VERBS:
                self._general[deed.tool, deed.verb].add(general := names.general(deed.name))
                if record.is_argument:
                    self._chosen.add((deed.tool, deed.verb, anchors.parent(general)))
        # A temporary file is part of writing another, and is no reason to take in their folder.
        passing = set(map(names.general, evidence.passing))
        for (tool, verb), general_names in self._general.items():
            if verb in FILE_VERBS:
                self._trees[tool, verb] = _folders(general_names - passing, verb, evidence)

    def has(self, deed: RunDeed, record: DeedRecord) -> bool:
        verbs = _COVERED_BY.get(deed.verb, (deed.verb,))
        if deed.port is not None:
            return any(self._has_host(deed._replace(verb=verb)) for verb in verbs)
        if deed in self._exact:
            return True
        name = self._names.general(deed.name)
        if any(name in self._general[deed.tool, verb] for verb in verbs):
            return True
        if record.is_telling or record.is_breach or deed.verb not in FILE_VERBS:
            return False
        folder = anchors.parent(name)
        if (deed.tool, deed.verb, folder) in self._chosen and _may_fold(folder, self._evidence):
            return True
        around = {name, *anchors.above(name)}
        return any(not around.isdisjoint(self._trees[deed.tool, verb]) for verb in verbs)

    def _has_host(self, deed: RunDeed) -> bool:
        """One port that was picked at random is as good as another."""
        used = self._ports[deed.tool, deed.verb, deed.name]
        if not deed.port or deed.port in used:
            return bool(used)
        return self._varies(deed, deed.port) and any(self._varies(deed, port) for port in used)

    def _varies(self, deed: RunDeed, port: int) -> bool:
        return ports.is_drawn(deed.name, port, self._evidence)


def _may_fold(folder: str | None, evidence: Evidence) -> bool:
    """The working folder holds too much for some of its files to stand for the others."""
    return folder is not None and folder != "." and not evidence.is_closed(folder)


def _folders(names: set[str], verb: str, evidence: Evidence) -> set[str]:
    """Those that `learn` would grant whole. That a folder was listed or made is not enough."""
    holders = {folder for name in names for folder in anchors.above(name)}
    leaves = names - holders
    folded = folding.fold(leaves, folding.SIBLINGS[verb], lambda f: not _may_fold(f, evidence))
    return folded - leaves


def _without_echoes(fresh: _Deeds) -> Iterator[tuple[RunDeed, DeedRecord]]:
    """A new host is also looked up, and a new script is also read. Each is told once."""
    done = {(deed.tool, deed.verb, deed.name) for deed in fresh}
    busy = {deed.tool for deed in fresh if deed.verb != "call"}
    for deed, record in fresh.items():
        wider = _COVERED_BY.get(deed.verb, ())[1:]
        is_echo = any((deed.tool, verb, deed.name) in done for verb in wider)
        if not is_echo and not (deed.verb == "call" and deed.tool in busy):
            yield deed, record


def _merged(fresh: _Deeds, names: Generaliser, evidence: Evidence) -> list[Novelty]:
    """Many new files in one folder are told as that folder."""
    plain: dict[tuple[str | None, str], set[str]] = defaultdict(set)
    for deed, record in fresh.items():
        if deed.verb in FILE_VERBS and not (record.is_telling or record.is_breach):
            plain[deed.tool, deed.verb].add(names.general(deed.name))
    trees = {key: _folders(general, key[1], evidence) for key, general in plain.items()}
    found: dict[tuple[str | None, str, str], Novelty] = {}
    for deed, record in fresh.items():
        target = general = deed.name if deed.port is not None else names.general(deed.name)
        if general in plain.get((deed.tool, deed.verb), ()):
            around = (*anchors.above(general), general)
            target = next((f for f in around if f in trees[deed.tool, deed.verb]), general)
        op = "delete" if deed.verb == "write" and record.is_deletion else deed.verb
        target = f"{target}:{deed.port}" if deed.port else target.replace(ANY, "*")
        key = deed.tool, op, target
        novelty = found.setdefault(key, Novelty(*key, first=record.event))
        novelty.count += record.count
        novelty.is_breach |= record.is_breach
        if not deed.port and deed.name != target and len(novelty.examples) < _EXAMPLES:
            novelty.examples.append(deed.name)
    return list(found.values())
