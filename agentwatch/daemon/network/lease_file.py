"""The addresses that a run has been given, kept for the next daemon."""

import contextlib
import json
import os
from collections.abc import Iterable

from agentwatch.daemon.network.leases import Lease, LeaseKey
from agentwatch.daemon.network.resolver.owner import AddressAnswer, UpstreamRoute

_SPARE_LINES = 1024


class LeaseFile:
    """A line for each change, and a name's last line counts. The caller locks.

    If the disk is full, a new daemon takes back what it does not find here.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._latest: dict[LeaseKey, str] = {}
        self._lines = 0

    def read(self) -> list[tuple[AddressAnswer, tuple[str, ...]]]:
        """Each answer with its short names."""
        found = {}
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            for line in file:
                self._lines += 1
                with contextlib.suppress(ValueError, TypeError):  # a line that was cut short
                    name, six, addresses, route, short = json.loads(line)
                    answer = AddressAnswer(name, six, tuple(addresses), 0, UpstreamRoute(*route))
                    found[name, six] = answer, tuple(short)
        return [each for each in found.values() if each[0].addresses]

    def note(self, lease: Lease) -> None:
        addresses = sorted(lease.addresses)
        line = json.dumps([*lease.key, addresses, lease.answer.route, lease.short_names])
        if self._latest.get(lease.key) == line or not (addresses or lease.key in self._latest):
            return
        self._latest.pop(lease.key, None)
        if addresses:
            self._latest[lease.key] = line
        with contextlib.suppress(OSError):
            if self._lines < 2 * len(self._latest) + _SPARE_LINES:
                _write(self._path, "a", [line])
                self._lines += 1
            else:
                _write(self._path + ".new", "w", self._latest.values())
                os.rename(self._path + ".new", self._path)
                self._lines = len(self._latest)


def _write(path: str, mode: str, lines: Iterable[str]) -> None:
    with open(path, mode, encoding="ascii") as file:
        file.writelines("\n" + line for line in lines)
