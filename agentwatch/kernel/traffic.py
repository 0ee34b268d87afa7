"""The kernel's counts of what runs send and receive; see `ebpf/traffic.bpf.c`."""

import os
from typing import NamedTuple

from agentwatch.kernel import libbpf
from agentwatch.kernel.maps import HashMap

MAP = "flows"
KEY = "IIIHBB16s"
VALUE = "6QII8x"
ATTACH_TYPES = {"count_in": 0, "count_out": 1, "count_socket": 2}


class FlowKey(NamedTuple):
    run: int
    call: int
    pid: int
    port: int
    protocol: int
    inbound: int
    address: bytes


class FlowCounts(NamedTuple):
    """Times are nanoseconds since boot."""

    first: int
    last: int
    last_sent: int
    program: int
    sent: int
    received: int
    connections: int
    reused: int


class FlowTable:
    def __init__(self, fd: int) -> None:
        self._map = HashMap(fd, KEY, VALUE)

    def read(self) -> dict[FlowKey, FlowCounts]:
        found = ((key, self._map.get(*key)) for key in self._map)
        return {FlowKey(*key): FlowCounts(*counts) for key, counts in found if counts}

    def take(self, key: FlowKey) -> FlowCounts | None:
        """Removes a flow, and gives its last counts. More of its traffic starts a new one."""
        counts = self._map.pop(*key)
        return FlowCounts(*counts) if counts else None


def open_map(pins: str) -> int | None:
    """None under the programs of a release that did not count."""
    path = f"{pins}/maps/{MAP}"
    return libbpf.pinned(path) if os.path.exists(path) else None
