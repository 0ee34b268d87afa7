"""What the matcher keeps of a run's past. None of it grows with the run."""

import collections
from collections.abc import Iterator
from typing import TypeVar

from agentwatch.analysis.alerts.sightings import took_effect
from agentwatch.store.write.event_row import EventRow

K = TypeVar("K")
V = TypeVar("V")

FILES = 4096
_DEEDS = 256
_NO_FILES = ("/dev/", "/proc/", "/sys/")


class Newest(collections.OrderedDict[K, V]):
    """Forgets what was put longest ago."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def put(self, key: K, value: V) -> None:
        self.pop(key, None)
        if len(self) >= self._limit:
            self.popitem(last=False)
        self[key] = value


class FileTrail(Newest[str, V]):
    """Something known of files, by their names, kept true through renames and links."""

    def __init__(self) -> None:
        super().__init__(FILES)
        self._folders = Newest[str, None](2 * FILES)  # so that most renames need no search

    def put(self, key: str, value: V) -> None:
        super().put(key, value)
        while key := key.rpartition("/")[0]:
            self._folders.put(key, None)

    def follow(self, op: str, path: str, new_path: str | None) -> None:
        if op == "delete":
            self.pop(path, None)
        elif new_path and new_path != path:
            self.pop(new_path, None)
            inside = path + "/"
            held = (
                [name for name in self if name.startswith(inside)] if path in self._folders else []
            )
            for name in held or [path] * (path in self):
                value = self.pop(name) if op == "rename" else self[name]
                self.put(new_path + name[len(path) :], value)


class RecentDeeds(collections.deque[EventRow]):
    """The run's last events, but for its reads."""

    def __init__(self) -> None:
        super().__init__(maxlen=_DEEDS)

    def of_call(self, call: int) -> Iterator[EventRow]:
        """The newest first."""
        return (row for row in reversed(self) if row.actor.call == call and took_effect(row))


def is_output(row: EventRow) -> bool:
    """Whether it opens for writing a file that could hold a copy of something."""
    path = row.path or ""
    if row.kind.op != "write" or not path.startswith("/") or path.startswith(_NO_FILES):
        return path.startswith("/dev/shm/") and row.kind.op == "write"
    return "/__pycache__/" not in path
