"""Finds a program or script that is fetched and then run. Programs are known by their names.

What a package manager installs does not count: running that is what it is for.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentwatch.analysis.alerts.remembering import FileTrail, Newest, RecentDeeds, is_output
from agentwatch.analysis.alerts.sightings import Sighting
from agentwatch.records.times import SECOND
from agentwatch.store.write.event_row import EventRow

_FETCHERS = ("curl", "wget", "wget2", "aria2c", "axel", "nc", "nc.openbsd", "nc.traditional")
_SHELLS = ("sh", "dash", "bash", "zsh", "ksh", "ash", "fish")
_INTERPRETERS = (*_SHELLS, "python", "pypy", "node", "nodejs", "deno", "bun", "ruby", "perl", "php")
_CARRIERS = (
    *("cp", "mv", "install", "cat", "tee", "dd", "base64", "tar", "bsdtar", "unzip", "gzip", "xz"),
    *("bzip2", "zstd"),
)
_MANAGERS = re.compile(
    r"(__)?(pipx?|pipenv|poetry|pdm|hatch|tox|nox|conda|mamba|np[mx]|yarn|pnpm|corepack|gem"
    r"|bundler?|composer|cpanm?|playwright|pre.commit|node-gyp|pytest)\b"
)
_INSTALLED = re.compile(r"/(site-packages|dist-packages|node_modules)/")
_CODE_OPTION = re.compile(r"-[a-zA-Z]*[cemprE]|--(eval|print|version|help)")
_FETCH = r"\b(?:curl|wget|nc)\b"
_FETCHING = re.compile(_FETCH + r"((?:\\\n|[^;\n]){0,1024})")
_EVALUATED = re.compile(
    r"(?:^|[\s;&|(/])(?:(?:eval|(?:ba|z|da)?sh\s+-\w*c|python[\d.]*\s+-c)\s+[\"']?(?:\$\(|`)"
    r"|(?:source|\.|(?:ba|z)?sh|python[\d.]*)\s+<\()\s*" + _FETCH
)

_PROCESSES = 1024
_TOGETHER = SECOND  # the parts of a pipeline start within this
_FILES_OF_TOOL, _FILES_OF_CODE = 1024, 2  # that count after one connection
_LONGEST_COMMAND = 4096


@dataclass
class _Process:
    name: str
    ppid: int
    started: int = 0
    command: str | None = None  # what a shell was given after -c, or what started this program
    script: str | None = None  # an interpreter's file, by its last name; "" for its input
    is_manager: bool = False
    source: Sighting | None = None  # the connection that its output comes from
    left: int = 0


class Downloads:
    """Its methods return the `run_download` sightings that an event completes."""

    def __init__(self, recent: RecentDeeds) -> None:
        self._recent = recent
        self._processes = Newest[int, _Process](_PROCESSES)
        self.files = FileTrail[Sighting]()
        self.writers = Newest[int, _Process](_PROCESSES)  # by pid, while their writes matter

    def started(self, seen: Sighting) -> Iterator[Sighting]:
        pid, argv = seen.actor.pid, seen.argv
        if source := self.files.get(seen.path or ""):
            yield _run(seen, source, seen.path)
        if seen.path != seen.actor.program:  # a script, whose interpreter has an event of its own
            return
        name = _name(seen)
        before = self._processes.get(pid) or self._processes.get(seen.actor.ppid)
        process = _Process(name, seen.actor.ppid, seen.time, before.command if before else None)
        if name in _INTERPRETERS:
            process.script, text = _task(argv)
            process.command = text if name in _SHELLS else None
            process.is_manager = any(_MANAGERS.match(os.path.basename(w)) for w in argv[:3])
        self.writers.pop(pid, None)
        self._processes.put(pid, process)
        if _takes_input(process):
            for other in [each for each in self.writers.values() if _is_piped(each, process)]:
                yield from self._receive(seen, pid, process, other.source)

    def connected(self, seen: Sighting) -> Iterator[Sighting]:
        pid = seen.actor.pid
        process = self._processes.get(pid) or _Process(_name(seen), seen.actor.ppid)
        if process.name in _FETCHERS:
            self._take(seen, pid, process, seen)
            if _EVALUATED.search(process.command or ""):
                yield _run(seen, seen, None)
            for other_pid, other in list(self._processes.items()):
                if _is_piped(process, other) and _takes_input(other):
                    yield from self._receive(seen, other_pid, other, seen)
        # Outside calls this is an agent that talks to its model, and writes what it is told.
        elif process.name in _INTERPRETERS and seen.actor.call and not process.is_manager:
            process.source, process.left = seen, _FILES_OF_CODE
            self.writers.put(pid, process)
            for row in self._recent.of_call(seen.actor.call):
                if row.actor.pid == pid and is_output(row):
                    if seen.time - row.time < _TOGETHER:
                        self._add(row, seen)
                    break

    def read(self, seen: Sighting) -> Iterator[Sighting]:
        """Of one of `files`."""
        pid, path = seen.actor.pid, seen.path or ""
        process = self._processes.get(pid) or _Process(_name(seen), seen.actor.ppid)
        source = self.files[path]
        is_sourced = process.name in _SHELLS and path.endswith((".sh", ".bash"))
        if process.script == os.path.basename(path) or is_sourced:
            yield _run(seen, source, path)
        elif process.name in _CARRIERS:
            self._take(seen, pid, process, source)
            parent = self._processes.get(process.ppid)
            if parent and parent.name in _CARRIERS:  # tar has a child decompress for it
                self._take(seen, process.ppid, parent, source)
            for other_pid, other in list(self._processes.items()):
                if _is_piped(process, other) and _takes_input(other):
                    yield from self._receive(seen, other_pid, other, source)

    def wrote(self, row: EventRow) -> None:
        process = self.writers.get(row.actor.pid)
        if not process or not process.source or not is_output(row):
            return
        if process.name not in _INTERPRETERS or process.source.actor.call == row.actor.call:
            self._add(row, process.source)
        process.left -= 1
        if not process.left:
            del self.writers[row.actor.pid]

    def ended(self, pid: int) -> None:
        self._processes.pop(pid, None)
        self.writers.pop(pid, None)

    def _receive(
        self, seen: Sighting, pid: int, process: _Process, source: Sighting | None
    ) -> Iterator[Sighting]:
        if source and process.name in _CARRIERS:
            self._take(seen, pid, process, source)
        elif source:
            yield _run(seen, source, None)

    def _take(self, seen: Sighting, pid: int, process: _Process, source: Sighting) -> None:
        """All that the process writes is a download, and so is what it has open already."""
        process.source, process.left = source, _FILES_OF_TOOL
        self.writers.put(pid, process)
        is_started = True
        for row in self._recent.of_call(seen.actor.call):
            actor = row.actor
            if row.kind.op == "exec" and actor.pid == pid:
                is_started = False
            elif row.kind.op == "exit" and actor.ppid == process.ppid and not is_started:
                return
            elif row.kind.op == "write" and actor.pid == pid and is_started:
                self._add(row, source)
            elif row.kind.op == "write" and actor.pid in (pid, process.ppid) and not is_started:
                if _is_redirected(process, row.path or ""):
                    self._add(row, source)
                return

    def _add(self, row: EventRow, source: Sighting) -> None:
        if is_output(row) and not _INSTALLED.search(row.path or ""):
            self.files.put(row.path or "", source)


def is_utility(seen: Sighting) -> bool:
    """Whether its program is a shell or one of the tools named here, and so is no agent."""
    return _name(seen) in (*_SHELLS, *_FETCHERS, *_CARRIERS)


def _run(seen: Sighting, source: Sighting, path: str | None) -> Sighting:
    return source._replace(time=seen.time, actor=seen.actor, verb="run_download", path=path)


def _name(seen: Sighting) -> str:
    """Without a version, as in python3.12."""
    name = seen.program
    if name == "busybox" and seen.argv:
        name = os.path.basename(seen.argv[0])
    return name if name in (*_FETCHERS, *_CARRIERS) else name.rstrip("0123456789.")


def _task(argv: Sequence[str]) -> tuple[str | None, str | None]:
    """An interpreter's script, which is "" if it reads its input, or else the code that it got."""
    for at, word in enumerate(argv[1:], 1):
        if word in ("-", "-s", "/dev/stdin"):
            break
        is_code = "c" in word if os.path.basename(argv[0]) in _SHELLS else True
        if is_code and _CODE_OPTION.fullmatch(word):
            return None, " ".join(argv[at + 1 :])[:_LONGEST_COMMAND]
        if not word.startswith("-") and word != "run":
            return os.path.basename(word), None
    return "", None


def _takes_input(process: _Process) -> bool:
    return process.script == "" or process.name in _CARRIERS


def _is_piped(first: _Process, second: _Process) -> bool:
    """Whether two live processes seem to be parts of one pipeline."""
    if first is second or first.name in _INTERPRETERS or first.ppid != second.ppid:
        return False
    is_spelt = first.command is None or "|" in first.command
    return is_spelt and abs(first.started - second.started) < _TOGETHER


def _is_redirected(process: _Process, path: str) -> bool:
    """Whether its shell opened the file for it, and not for an `echo` just before."""
    if process.command is None or process.name not in _FETCHERS:
        return True
    outputs = (rest.partition(">")[2] for rest in _FETCHING.findall(process.command))
    words = (output.partition("&&")[0] for output in outputs)
    return any(os.path.basename(path) in word or "$" in word for word in words)
