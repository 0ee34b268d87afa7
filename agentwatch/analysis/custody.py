"""Who made and used a file, followed through renames, hard links and copies.

The record holds opens, not bytes. So a copy is a call that read one file and wrote another, and
is said to be no more than that.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from agentwatch.analysis.loading import is_loading
from agentwatch.records.values import Fields, clean
from agentwatch.store.query.reader import Reader
from agentwatch.store.query.selection import END, Where, paged
from agentwatch.ui.words import took_effect

MAX_STEPS = 500
_MAX_FILES = 40  # followed for one chain
_FEW = 5  # a call or process that read no more files than this may have copied any of them
_CALL_EVENTS = 5000  # searched for what a call read and wrote


@dataclass
class CustodyChain:
    path: str
    steps: list[Fields] = field(default_factory=list)  # events; a write may gain `sources`
    cut: bool = False


def trace(reader: Reader, path: str, run: Fields | None = None, at: int = END) -> CustodyChain:
    """The history of the file that last had this name, as of the seq `at`."""
    return _Tracer(reader, run).trace(clean(path), at)


class _Tracer:
    def __init__(self, reader: Reader, run: Fields | None) -> None:
        self._reader = reader
        self._run = run and run["id"]
        self._first = run["begin_seq"] if run else 0
        self._last = (run and run["end_seq"]) or reader.head()
        self._steps: dict[int, Fields] = {}
        self._followed: set[tuple[bool, str, int]] = set()
        self._cut = False

    def trace(self, path: str, at: int) -> CustodyChain:
        for event in self._touching(path, self._first, min(at, self._last), backwards=True):
            if took_effect(event) or event["verdict"] == "breach":
                leaves = _ends(event, path) and _moved(path, event, "new_path", "path") is None
                self._forwards(*self._backwards(path, event["seq"] - leaves))
                break
        return CustodyChain(path, [self._steps[seq] for seq in sorted(self._steps)], self._cut)

    def _backwards(self, name: str, through: int) -> tuple[str, int]:
        """Note how the file was made. Returns its first name, and the seq before it had that."""
        if not self._enter(False, name, through):
            return name, through
        for event in self._touching(name, self._first, through, backwards=True, changes=True):
            if not took_effect(event):
                continue
            if earlier := _moved(name, event, "new_path", "path"):
                self._note(event)
                return self._backwards(earlier, event["seq"] - 1)
            if _ends(event, name):  # that was another file
                return name, event["seq"]
            if event["op"] == "write":
                sources = self._sources(event)
                if not self._note(event, sources):
                    return name, event["seq"]
                for source in sources:
                    self._note(source)
                    self._backwards(source["path"], source["seq"])
        return name, self._first

    def _forwards(self, name: str, after: int) -> None:
        if not self._enter(True, name, after):
            return
        for event in self._touching(name, after, self._last):
            if not took_effect(event):
                if event["verdict"] == "breach" and not self._note(event):
                    return
                continue
            if not self._note(event):
                return
            if later := _moved(name, event, "path", "new_path"):
                self._forwards(later, event["seq"])
            if _ends(event, name) or _moved(name, event, "new_path", "path"):
                return
            if event["op"] == "read":
                self._copies(event)

    def _copies(self, read: Fields) -> None:
        around = self._around(read)
        written = {e["path"]: e for e in reversed(around) if e["op"] == "write"}
        for write in islice(written.values(), _MAX_FILES):
            sources = self._sources(write, around)
            if any(source["path"] == read["path"] for source in sources):
                self._note(write, sources)
                self._forwards(write["path"], write["seq"])

    def _sources(self, write: Fields, around: list[Fields] | None = None) -> list[Fields]:
        """The reads that may have fed a write. In `cat a > b` the write is opened first."""
        around = self._around(write) if around is None else around
        reads = [e for e in reversed(around) if e["op"] == "read" and e["path"] != write["path"]]
        own = [e for e in reads if e["pid"] == write["pid"]]
        labelled = [e for e in reads if e.get("labels")]
        for candidates in own if own else reads, []:
            by_path = {e["path"]: e for e in (*candidates, *labelled)}
            if len(by_path) <= _FEW:
                break
        self._cut |= len(by_path) > _FEW
        return list(by_path.values())[:_FEW]

    def _around(self, event: Fields) -> list[Fields]:
        """What the event's call did; outside calls, what its process did at about that time."""
        if event["call_uid"]:
            owner: Fields = {"call": event["call_uid"]}
        else:
            owner = {"run": event["run"], "outside": True}
        near = [
            *self._reader.events(**owner, through=event["seq"], last=_CALL_EVENTS),
            *islice(self._reader.events(**owner, after=event["seq"]), _CALL_EVENTS),
        ]
        return [
            e
            for e in near
            if (event["call_uid"] or e["pid"] == event["pid"])
            and e.get("path")
            and took_effect(e)
            and not is_loading(e)
        ]

    def _enter(self, forwards: bool, name: str, seq: int) -> bool:
        if (forwards, name, seq) in self._followed:
            return False
        if len(self._followed) >= 2 * _MAX_FILES:
            self._cut = True
            return False
        self._followed.add((forwards, name, seq))
        return True

    def _note(self, event: Fields, sources: list[Fields] | None = None) -> bool:
        if event["seq"] not in self._steps and len(self._steps) >= MAX_STEPS:
            self._cut = True
            return False
        step = self._steps.setdefault(event["seq"], dict(event))
        if sources:
            step["sources"] = [source["path"] for source in sources]
        return True

    def _touching(
        self, name: str, after: int, through: int, *, backwards: bool = False, changes: bool = False
    ) -> Iterator[Fields]:
        """The events that name the file, or that rename a folder above it."""
        new = "json_extract(extra, '$.new_path')"
        old = "(SELECT value FROM strings WHERE seq = folder) || name"
        where = Where()
        where.add(
            f"(name = ? AND {old} = ? OR extra != '' AND instr(extra, '\"new_path\"')"
            f" AND (instr(?, {new} || '/') = 1 OR instr(?, {old} || '/') = 1))",
            *(os.path.basename(name), name, name + "/", name + "/"),
        )
        if changes:
            where.add("kind IN (SELECT seq FROM kinds WHERE op NOT IN ('read', 'exec'))")
        select, bounds = "SELECT seq FROM event_rows", (after, through)
        for (seq,) in paged(self._reader.db, select, where, "seq", bounds, backwards=backwards):
            for event in self._reader.events(after=seq - 1, through=seq):
                if self._run in (None, event["run"]):
                    yield event


def _moved(name: str, event: Fields, here: str, there: str) -> str | None:
    """The file's name on the other side of a rename or link, if it has `name` on this side."""
    if event.get("new_path") and (name + "/").startswith(event[here] + "/"):
        return str(event[there]) + name[len(event[here]) :]
    return None


def _ends(event: Fields, name: str) -> bool:
    """Whether the file loses this name."""
    if not took_effect(event):
        return False
    if event["op"] == "rename":
        return _moved(name, event, "path", "new_path") is not None
    return bool(event["op"] == "delete")
