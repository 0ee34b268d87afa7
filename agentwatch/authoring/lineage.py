"""Files through a run's renames and links. The kernel knows them by inode; the record has names."""

from dataclasses import dataclass, field

from agentwatch.core.paths import beneath
from agentwatch.records.event import Event


@dataclass
class File:
    origin: str | None  # its name at the start; None if the run is known to have made it
    labels: set[str] = field(default_factory=set)


class Lineage:
    def __init__(self) -> None:
        self._files: dict[str, File] = {}  # only those that were moved, linked or labelled
        self._folders: set[str] = set()  # above those, so that most renames need no search

    def origin(self, path: str) -> str | None:
        return self._files[path].origin if path in self._files else path

    def labels(self, path: str) -> set[str]:
        return self._files[path].labels if path in self._files else set()

    def label(self, path: str, labels: set[str]) -> None:
        if labels and not path.startswith("/dev/"):
            self._file(path).labels |= labels

    def follow(self, event: Event) -> None:
        """Takes an event that succeeded."""
        op, old, new = event.tried, event.path or "", event.new_path
        if op == "delete":
            self._put(old, File(None))
        elif op == "link" and new:
            self._put(new, self._file(old))
        elif op == "rename" and new and new != old:
            held = (
                [name for name in self._files if beneath(name, old)] if old in self._folders else []
            )
            for name in held or [old]:
                self._put(new + name[len(old) :], self._file(name))
                self._put(name, File(None))

    def _file(self, path: str) -> File:
        if path not in self._files:
            self._put(path, File(path))
        return self._files[path]

    def _put(self, path: str, file: File) -> None:
        self._files[path] = file
        while (path := path.rpartition("/")[0]) and path not in self._folders:
            self._folders.add(path)
