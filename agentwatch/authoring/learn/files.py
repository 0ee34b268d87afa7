"""The file rules of one scope. One file never stands for its folder."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from agentwatch.authoring.learn import anchors, folding
from agentwatch.authoring.learn.anchors import ANY
from agentwatch.authoring.learn.needs import Evidence, Usage
from agentwatch.authoring.learn.varying import Generaliser

_DONE = {"read": "read", "write": "written"}
_JOURNALS = ("-journal", "-wal", "-shm")
_JOURNAL = re.compile(f"(.*[^/])(?:{'|'.join(_JOURNALS)})", re.DOTALL)
_ROTATED = re.compile(r"(.*[^/]\.log)(?:\.[0-9][^/]*)?", re.DOTALL)


def alone(name: str, verb: str) -> dict[str, Any]:
    """The rule for a folder without its contents."""
    if verb == "read":
        return {"path": anchors.spell(name), "names_only": True}
    return {"path": anchors.spell(name), "except": [anchors.spell(name) + "/*/**"]}


class FileGrants:
    """`read` and `write` hold the rules by general name."""

    def __init__(self, usages: Sequence[Usage], evidence: Evidence, names: Generaliser) -> None:
        self._usages, self._evidence, self._names = usages, evidence, names
        self._trees: set[str] = set()  # granted for writing, with all that is in them
        self._databases: set[str] = set()
        self._logs: set[str] = set()
        self.write = self._written()
        self.read = self._read()

    def _of(self, verb: str) -> set[str]:
        return {name for usage in self._usages for name in usage.files[verb]}

    def _general(self, names: set[str]) -> set[str]:
        return set(map(self._names.general, sorted(names)))

    def _is_covered(self, name: str) -> bool:
        return folding.is_covered(name, self._trees, self._evidence.is_closed)

    def _rules(self, paths: set[str], verb: str, folders: set[str]) -> dict[str, Any]:
        """A folder that is closed is granted without its contents."""
        rules = {}
        for name in folding.fold(paths, folding.SIBLINGS[verb], self._evidence.is_closed):
            if name not in paths:
                self._note_folder(name, f"several files in it were {_DONE[verb]}")
            if self._evidence.is_closed_folder(name) and ANY not in name:
                rules[name] = alone(name, verb)
            else:
                rules[name] = self._names.rule(name, tree=name in folders or name not in paths)
        return rules

    def _note_folder(self, name: str, why: str) -> None:
        if ANY not in name:
            self._evidence.generalised.setdefault(anchors.spell(name), f"the folder, as {why}")

    def _written(self) -> dict[str, Any]:
        seen = {n for n in self._of("write") if not n.startswith(anchors.TMP)}  # a rename's end
        bare = {"."} & seen
        seen -= bare
        extras = self._companions(seen)
        paths = self._general(seen)
        held = {folder for name in paths for folder in anchors.above(name)} - {"."}
        ensured = self._general({name for usage in self._usages for name in usage.ensured})
        leaves = paths - held
        # A temporary file is part of writing another, and is no reason to grant their folder.
        scratch = self._general(seen & self._evidence.passing)
        passing = (scratch & leaves) - ensured
        filled = Counter(folder for name in leaves - passing for folder in anchors.above(name))
        whole = {name for name in ensured & held if filled[name] > 1 or name in scratch}
        for name in sorted(whole):
            if not self._evidence.is_closed(name):
                self._note_folder(name, "the run makes it and fills it")
        whole |= self._chosen_by_arguments(seen, ensured)
        whole = {name for name in whole if not self._evidence.is_closed(name)}
        rules = self._rules((leaves - passing) | whole, "write", ensured | held)
        self._trees = {name for name in rules if not self._evidence.is_closed_folder(name)}
        for name in sorted(passing | extras):
            if not self._is_covered(name):
                rules[name] = self._names.rule(name)
        # A grant lets a run make the folders above its path, but only those before a wildcard.
        ways = {f for name in rules if ANY in name for f in anchors.above(name)} & ensured
        ways |= {f for way in ways for f in anchors.above(way) if ANY in f}
        ways |= (paths & held) - ensured  # renamed, removed or changed
        # Landlock has that right already on the folder before a wildcard.
        ways |= self._removed_from(seen) - {anchors.parent(n) for n in rules if ANY in n}
        for name in sorted((ways | bare) - rules.keys()):
            if not self._is_covered(name) and not anchors.is_shared(name):
                rules[name] = self._names.rule(name) if ANY in name else alone(name, "write")
        return rules

    def _companions(self, seen: set[str]) -> set[str]:
        """Takes journals and rotated logs out of `seen`. Gives all that each file may have."""
        wanted = set()
        for name in sorted(seen):
            journal, log = _JOURNAL.fullmatch(name), _ROTATED.fullmatch(name)
            if journal and journal[1] in self._evidence.written:
                seen.remove(name)
                self._databases.add(journal[1])
            elif self._evidence.is_database(name):
                self._databases.add(name)
            elif log and log[1] in seen and ANY not in self._names.general(log[1]):
                rotated = self._names.beside(log[1], "." + ANY, "a log's rotated copies")
                wanted.add(rotated)
                self._logs.add(log[1])
                if rotated and name != log[1]:
                    seen.remove(name)
        for name in sorted(self._databases):
            wanted |= {self._names.beside(name, end, "an SQLite journal") for end in _JOURNALS}
        return {name for name in wanted if name}

    def _chosen_by_arguments(self, seen: set[str], ensured: set[str]) -> set[str]:
        """The folders of files that the model names, where `{arg}` alone would not do."""
        folders = set()
        for usage in self._usages:
            named = {name for names in usage.named.values() for name in names}
            for name in sorted((named & seen) - self._databases - usage.ensured):
                folder = self._names.general(anchors.parent(name) or "/")
                needed = folder in ensured or name in usage.replaced
                if needed and folder != "." and not self._evidence.is_closed(folder):
                    self._note_folder(folder, "an argument names the file in it")
                    folders.add(folder)
        return folders

    def _removed_from(self, seen: set[str]) -> set[str]:
        """With no warden, Landlock lets a name be removed only through a right on its folder."""
        return {
            anchors.parent(name) or "/"
            for usage in self._usages
            for name in (usage.replaced & seen) - usage.passing
            if ANY not in self._names.general(name)
        }

    def _read(self) -> dict[str, Any]:
        paths = self._general(self._of("read") - self._of("exec"))  # scripts
        paths |= {anchors.parent(n) or "/" for n in self._general(self._databases | self._logs)}
        paths = {name for name in paths - self.write.keys() if not self._is_covered(name)}
        listed = self._general({name for usage in self._usages for name in usage.listed})
        # A program opens the folder of a file that it writes, to sync it or to find old copies.
        bare = paths & {".", *map(anchors.parent, self.write)}
        rules = self._rules(paths - bare, "read", listed)
        for name in bare - rules.keys():
            rules[name] = self._names.rule(name) if ANY in name else alone(name, "read")
        return rules
