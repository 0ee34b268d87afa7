"""Whether a call's arguments name the thing that it acted on. A comparison of text, no more."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from agentwatch.records.event import Event

_WORD = re.compile(r"[^\s\"'`|&;<>(){},=]+")
_HOST = re.compile(r"\[([0-9a-f:.]+)\]|([\w.-]+)")
_GLOBS = 20  # tried against each path
_LONGEST_GLOB = 200


class Mentions:
    def __init__(self, args: object, cwd: str | None) -> None:
        self._values = set(_strings(args))
        text = "\n".join(self._values)
        names = self._values | set(_WORD.findall(text))
        self._tails = {os.path.normpath(name.removeprefix("~/")) for name in names if name}
        self._paths = {os.path.normpath(os.path.join(cwd or "/", name)) for name in names if name}
        self._globs = sorted(
            path for path in self._paths if "*" in path and len(path) < _LONGEST_GLOB
        )
        self._hosts = {"".join(groups).rstrip(".") for groups in _HOST.findall(text.lower())}

    def cover(self, event: Event) -> bool:
        if event.path is None:
            return bool({event.host, event.address} & (self._hosts | self._values))
        if event.op == "exec":
            return self._program(event.path, event.argv or [])
        return all(self._file(path) for path in event.paths if path)

    def _program(self, path: str, argv: list[str]) -> bool:
        if len(argv) == 3 and argv[1] in ("-c", "-lc") and argv[2] in self._values:
            return True  # the shell that runs the argument
        return self._file(path) or any(os.path.basename(a) in self._tails for a in argv[:1])

    def _file(self, path: str) -> bool:
        names = path.split("/")
        return (
            any("/".join(names[:end]) in self._paths for end in range(2, len(names) + 1))
            or any("/".join(names[start:]) in self._tails for start in range(1, len(names)))
            or any(fnmatchcase(path, glob) for glob in self._globs[:_GLOBS])
        )


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
