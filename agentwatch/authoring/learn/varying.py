"""The names of one scope, with a wildcard for each part that the next run will spell otherwise."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from agentwatch.authoring.learn import anchors, shapes
from agentwatch.authoring.learn.anchors import ANY
from agentwatch.authoring.learn.needs import Evidence
from agentwatch.authoring.learn.shapes import Shape
from agentwatch.policy.matching.patterns import MAX_WILDCARDS

_FIXED = ("/proc/", "/sys/", "/dev/pts/", "/usr/", "/etc/")  # their numbers are versions and units
_DATE_FOLDERS = re.compile(r"/20[0-9]{2}/(?:0[1-9]|1[0-2])(?:/[0-3][0-9])?(?=/|$)")
_MAX_WILDCARDS = MAX_WILDCARDS // 4  # each one multiplies the states of the automaton
_MAX_EXCEPTIONS = 8
_MAX_COMPARED = 16  # siblings that a name is held against


class Generaliser:
    def __init__(self, names: Iterable[str], evidence: Evidence, programs: Iterable[str]) -> None:
        self._evidence = evidence
        self._seen = {each for name in names for each in (name, *anchors.above(name))}
        self._numbered: Counter[tuple[str, Shape | None]] = Counter()
        for name in self._seen:
            folder, _, last = name.rpartition("/")
            self._numbered[folder, shapes.of_numbered(last)] += 1
        # The folder of a program may have been drawn before the run began.
        self._drawable = evidence.written | {f for name in programs for f in anchors.above(name)}
        self._made: dict[tuple[str, int], list[str]] = defaultdict(list)
        for name in sorted(self._drawable):
            folder, _, last = name.rpartition("/")
            self._made[folder, len(last)].append(last)
        self._general: dict[str, str] = {}
        self._origins: dict[str, tuple[str, str]] = {}  # a name that was seen, and what varies
        self._strangers: dict[tuple[str, str], list[str]] = {}
        self._exceptions: dict[str, set[str]] = defaultdict(set)

    def general(self, name: str) -> str:
        if name not in self._general:
            self._general[name] = self._generalise(name)
        return self._general[name]

    def beside(self, name: str, suffix: str, why: str) -> str | None:
        """The general name for the files that come with this one, whether seen or not."""
        folder, _, last = name.rpartition("/")
        general = self.general(name) + suffix
        if ANY in suffix and not self._claim(folder, last + suffix, general):
            return None
        self._origins[general] = name, why
        return general

    def rule(self, general: str, *, tree: bool = False) -> Any:
        """Spells a general name, and notes what it stands for."""
        text = anchors.spell(general) + ("/**" if tree and ANY in general else "")
        if general in self._origins:
            name, why = self._origins[general]
            self._evidence.generalised.setdefault(text, f"{why}, from {name}")
        others = self._excepted(general)
        return {"path": text, "except": sorted(map(anchors.spell, others))} if others else text

    def has_exceptions(self, general: str) -> bool:
        return bool(self._excepted(general))

    def _excepted(self, general: str) -> set[str]:
        return {o for each in (general, *anchors.above(general)) for o in self._exceptions[each]}

    def _generalise(self, name: str) -> str:
        folder, slash, last = name.rpartition("/")
        if not slash or not last or name in self._evidence.closed or anchors.is_shared(name):
            return name
        above = self.general(folder)
        shape = None if name.startswith(_FIXED) else self._shape(name, above)
        general = f"{above}/{shape.text if shape else last}"
        if shape and (
            general.count(ANY) > _MAX_WILDCARDS or not self._claim(folder, shape.text, general)
        ):
            shape, general = None, f"{above}/{last}"
        if shape or above in self._origins:
            self._origins.setdefault(
                general, (name, shape.why if shape else self._origins[above][1])
            )
        return general

    def _shape(self, name: str, above: str) -> Shape | None:
        folder, _, last = name.rpartition("/")
        if any(found.end() == len(name) for found in _DATE_FOLDERS.finditer(name)):
            return Shape(ANY, shapes.DATE) if ANY in above else None
        if re.fullmatch("20[0-9]{2}", last) and any(
            _DATE_FOLDERS.match(other, len(folder)) for other in self._seen if name in other
        ):
            return Shape("20" + ANY, shapes.DATE)
        made = name in self._evidence.written
        shape = self._drawn(name) or shapes.of(last, random=True, counters=made)
        if not shape and made:
            shape = shapes.of_drawn(last, temporary=name in self._evidence.passing)
        if not shape and self._numbered[folder, shapes.of_numbered(last)] > 1:
            shape = shapes.of_numbered(last)
        if not shape or shapes.has_stem(shape.text):
            return shape
        if dated := shapes.of_date(last):
            return dated
        # With no word of its own, the pattern stands for nearly all that the folder holds.
        if self._evidence.is_closed(folder) or (shape.why == shapes.COUNTER and not made):
            return None
        extension = any(map(str.isalpha, shape.text))
        return shape if folder != "." or (extension and name in self._evidence.passing) else None

    def _drawn(self, name: str) -> Shape | None:
        """From another name that was made beside it, where one name alone does not tell."""
        folder, _, last = name.rpartition("/")
        known = shapes.of(last, random=True, counters=False)
        if known or name not in self._drawable:
            return None
        for other in self._made[folder, len(last)][:_MAX_COMPARED]:
            temporary = {name, f"{folder}/{other}"} <= self._evidence.passing
            if shape := shapes.of_pair(last, other, temporary=temporary):
                return shape
        return None

    def _claim(self, folder: str, text: str, general: str) -> bool:
        """Excepts the other files that the pattern would take in. False if they are too many."""
        if (folder, text) not in self._strangers:
            fits = shapes.matcher(text).fullmatch
            self._strangers[folder, text] = [
                f"{folder}/{last}"
                for last in self._evidence.names_in(folder)
                if fits(last) and self._is_stranger(f"{folder}/{last}", text)
            ]
        strangers = self._strangers[folder, text]
        if len(strangers) > _MAX_EXCEPTIONS:
            return False
        self._exceptions[general].update(strangers)
        return True

    def _is_stranger(self, name: str, text: str) -> bool:
        """Unlike yesterday's log, it has no number or random word where the wildcard is."""
        if name in self._evidence.withheld or name in self._evidence.closed:
            return True
        last, (head, *_, tail) = name.rpartition("/")[2], text.split(ANY)
        varying = last[len(head) : len(last) - len(tail)]
        drawn = re.fullmatch(r"[a-z0-9_]{8}|[0-9A-Za-z]{6}", varying) and not (
            varying.isalpha() and varying.islower()
        )
        numbered = re.fullmatch(r"[0-9][0-9TWZ_.:, -]*(\.(gz|bz2|xz|zip|zst))?", varying)
        alike = shapes.of(last, random=True, counters=True), shapes.of_date(last)
        is_kin = any(shape and shape.text == text for shape in alike)
        return not (name in self._seen or drawn or numbered or is_kin)
