"""The connections that the kernel leads to a run's egress proxy; see `ebpf/proxy.bpf.c`."""

import ctypes
import os
import struct
from typing import NamedTuple

from agentwatch.kernel import abi, libbpf
from agentwatch.kernel.maps import HashMap, shared_array

MAPS = ("proxies", "diverted", "arrivals")
MAX_TURNS = 16
SEVERAL_WRITERS = 0xFFFFFFFE
_HEAD, _TURN = struct.Struct("II16sIIQQQ8x"), struct.Struct("QQ4I")
DIVERTED = _HEAD.format + _TURN.format * MAX_TURNS
ATTACH_TYPES = {
    "proxy_connect4": 10,
    "proxy_connect6": 11,
    "proxy_sendmsg4": 14,
    "proxy_sendmsg6": 15,
    "proxy_getpeername4": 29,
    "proxy_getpeername6": 30,
    "proxy_release": 34,
}


class ProxyEntry(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint32)
        for name in ("run", "targets", "target_count", "port4", "port6", "front")
    ]


class SocketWriter(NamedTuple):
    """Who wrote a connection's bytes from `start` on."""

    start: int
    program: int
    call: int
    pid: int
    tid: int
    ppid: int


class DivertedSocket(NamedTuple):
    run: int
    address: str
    port: int  # 0 if the client knows that it speaks to a proxy
    syn: int
    settled: int  # up to here the writers are certain
    turn_count: int
    turns: list[SocketWriter]  # the latest, the oldest first

    def writers(self, start: int, end: int) -> list[SocketWriter] | None:
        """Of settled bytes. None if the kernel cannot tell."""
        ends = [*(turn.start for turn in self.turns[1:]), self.settled]
        found = [
            turn
            for turn, until in zip(self.turns, ends, strict=False)
            if max(turn.start, start) < min(until, end)
        ]
        is_known = found and found[0].start <= start
        return found if is_known and all(t.call != SEVERAL_WRITERS for t in found) else None


class Diversions:
    def __init__(self, proxies: int, diverted: int, arrivals: int) -> None:
        self.proxies = shared_array(proxies, ProxyEntry, abi.MAX_RUNS)
        self._diverted = HashMap(diverted, "Q", f"{struct.calcsize(DIVERTED)}s")
        self._arrivals = HashMap(arrivals, "II", "Q")

    def claim(self, syn: int, port: int) -> int | None:
        """The cookie of the socket whose SYN had this sequence number and port. Only once."""
        found = self._arrivals.pop(syn, port)
        return found[0] if found else None

    def read(self, cookie: int, start: int = 0) -> DivertedSocket | None:
        """With the turns from byte `start` on. BlockingIOError while a program changes it."""
        fields = self._diverted.get(cookie)
        if fields is None:
            return None
        run, busy, address, port, syn, _, settled, count = _HEAD.unpack_from(fields[0])
        if busy or fields != self._diverted.get(cookie):
            raise BlockingIOError
        turns: list[SocketWriter] = []
        for no in reversed(range(max(count - MAX_TURNS, 0), count)):
            at = _HEAD.size + no % MAX_TURNS * _TURN.size
            turns.insert(0, SocketWriter(*_TURN.unpack_from(fields[0], at)))
            if turns[0].start <= start:
                break
        return DivertedSocket(run, abi.unpack_address(address), port, syn, settled, count, turns)

    def drop(self, cookie: int, syn: int) -> None:
        """Unless its socket has made another connection since."""
        if (fields := self._diverted.get(cookie)) and _HEAD.unpack_from(fields[0])[4] == syn:
            self._diverted.discard(cookie)

    def forget(self, slot: int) -> None:
        if run := self.proxies[slot].run:
            for key in list(self._diverted):
                if (fields := self._diverted.get(*key)) and _HEAD.unpack_from(fields[0])[0] == run:
                    self._diverted.discard(*key)
            self.proxies[slot] = ProxyEntry()


def open_maps(pins: str) -> list[int]:
    """None under the programs of a release that had no proxy."""
    paths = [f"{pins}/maps/{name}" for name in MAPS]
    return [libbpf.pinned(path) for path in paths if os.path.exists(path)]
