"""A tool's first use of a program, a host or a folder, in any run of the store."""

import os
import re
from collections.abc import Iterable
from typing import Literal

from agentwatch.analysis.alerts.remembering import Newest
from agentwatch.analysis.loading import is_loading
from agentwatch.core.layout import RUN_ROOT
from agentwatch.core.paths import beneath
from agentwatch.records.event import Event
from agentwatch.store.query.distinct import first_events
from agentwatch.store.query.reader import Reader

Used = Literal["program", "host", "folder"]

FIELD = "first_use"  # what a marked event has in `more`, and so in its JSON
LOOK_BACK = 200_000  # records before the first one that is shown

_REMEMBERED = 50_000
_DEPTH = 2  # folders below the working folder, the home folder or the root
_PICKED_PORTS = 32768  # from here on, the kernel may have chosen it
_NO_FOLDERS = ("/proc", "/sys", "/dev", RUN_ROOT)
_HOME = re.compile(r"/home/[^/]+|/root(?=/|$)")
_WHOLE = re.compile(r"/(\.git|\.cache|\.npm|\.?venv|node_modules|__pycache__|\.\w+_cache)(?=/|$)")
_VARYING = re.compile(r"[0-9a-f]{8,}(-[0-9a-f]{4,})*|(?<=tmp)[.\w]{6,}|[0-9]+")


class FirstUses:
    def __init__(self) -> None:
        self._through: int | None = None
        self._known = Newest[tuple[str | None, Used, str], None](_REMEMBERED)
        self._marks = Newest[int, Used](_REMEMBERED)
        self._folders = Newest[str, str](_REMEMBERED)  # each run's working folder

    def read(self, reader: Reader, start: int, through: int) -> None:
        """Gets ready to mark the events from the seq `start` on."""
        after = max(start - LOOK_BACK, self._through or 0)
        for event in first_events(reader, after, through):
            if event.run and (use := _use(event, self._cwd(reader, event.run))):
                if (key := (event.tool, *use)) not in self._known:
                    self._marks.put(event.seq, use[0])
                self._known.put(key, None)
        self._through = through

    def mark(self, event: Event) -> Event:
        if used := self._marks.get(event.seq):
            event.more[FIELD] = used
        return event

    def mark_all(self, reader: Reader, events: Iterable[Event], head: int) -> None:
        """For a screen that follows the store. The work has a bound, however far it has moved."""
        self.read(reader, head, head)
        for event in events:
            self.mark(event)

    def _cwd(self, reader: Reader, run: str) -> str:
        if run not in self._folders:
            self._folders.put(run, reader.find_run(run).cwd)
        return self._folders[run]


def note(event: Event) -> str:
    """The words for a marked event, and otherwise none."""
    return f"first use of this {event.more[FIELD]}" if FIELD in event.more else ""


def _use(event: Event, cwd: str) -> tuple[Used, str] | None:
    if event.op == "connect" and event.port and (event.took_effect or event.outcome == "failed"):
        port = event.port if event.port < _PICKED_PORTS else ""
        return "host", f"{event.host or event.address}:{port}"
    if not event.path or not event.took_effect or is_loading(event):
        return None
    if event.op == "exec":
        return "program", "" if event.temporary else _VARYING.sub("*", _from(cwd, event.path))
    if not event.path.startswith("/") or event.path == cwd:
        return None
    folder = event.temporary or os.path.dirname(event.path)
    if not beneath(folder, cwd) and any(beneath(folder, each) for each in _NO_FOLDERS):
        return None
    name = _from(cwd, folder)
    if found := _WHOLE.search(name):
        name = name[: found.end() if found[1] != "__pycache__" else found.start()]
    return "folder", _VARYING.sub("*", "/".join(name.split("/")[: _DEPTH + 1]))


def _from(cwd: str, path: str) -> str:
    """So that another checkout of a project, or another user's home, is no news."""
    if cwd != "/" and beneath(path, cwd):
        return "." + path[len(cwd) :]
    home = _HOME.match(path)
    return "~" + path[home.end() :] if home else path
