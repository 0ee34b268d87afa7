"""The kernel's table of which address stands for which host of a run's rules."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable

from agentwatch.kernel import abi
from agentwatch.kernel.maps import HashMap

GRACE = 60  # seconds for which an address outlasts its line in /etc/hosts
MAX_REMEMBERED = 8192  # entries that have lapsed; addresses whose names are known
_NAMES_KEPT = 16  # for each address
_FOREVER = 2**64 - 1
_HOSTS_FILE = "/etc/hosts"

_Entry = tuple[bytes, bytes]  # an address and a host's id


def covering(name: str) -> list[str]:
    """The hosts by which a rule can mean this name: itself, and each wildcard above it."""
    labels = name.split(".")
    return [name, *(".".join(["*", *labels[at:]]) for at in range(1, len(labels)))]


class AddressTable:
    """An entry holds until it is taken back, so neither sleep nor a missing daemon ends one.

    It then lapses, and is not removed: a forbid still applies to it, and so does a grant for a
    connection that was opened in time. Only hosts that are wanted have entries. The caller locks.
    """

    def __init__(self, kernel: HashMap, run_no: int) -> None:
        self._kernel, self._run_no = kernel, run_no
        self._listed: dict[str, list[str]] = {}
        self._told: dict[Hashable, tuple[tuple[str, ...], frozenset[str]]] = {}
        self._told_of: dict[str, set[Hashable]] = defaultdict(set)  # by each covering host
        self._holders: dict[str, dict[str, set[Hashable]]] = {}  # by wanted host, then address
        self._lapsed: dict[_Entry, None] = {}
        self.asked: dict[str, list[str]] = {}  # each address's names, the latest last
        self.static: dict[str, list[str]] = {}

    def want(self, host: str) -> None:
        if host not in self._holders:
            self._holders[host] = {}
            self._list(host)
            for source in self._told_of.get(host, ()):
                self._hold(host, self._told[source][1], source)

    def unwant(self, host: str) -> None:
        for address in self._holders.pop(host, ()):
            self._kernel.discard(self._run_no, *_entry(address, host))

    def set_listed(self, listed: dict[str, list[str]]) -> None:
        """What /etc/hosts says now."""
        self._listed = listed
        for host in self._holders:
            self._list(host)

    def set_told(self, source: Hashable, names: tuple[str, ...], addresses: Iterable[str]) -> None:
        """The addresses that one source now gives these names, in place of what it gave before."""
        old_names, old = self._told.pop(source, ((), frozenset()))
        new = frozenset(map(_plain, addresses))
        hosts = {host for name in names for host in covering(name)} if new else set()
        for host in {host for name in old_names for host in covering(name)}:
            if host in self._holders:
                self._release(host, old - new if host in hosts else old, source, 0)
            self._told_of[host].discard(source)
            if not self._told_of[host]:
                del self._told_of[host]
        if new:
            self._told[source] = names, new
        for address in new:
            _remember(self.asked, address, names)
        for host in hosts:
            self._told_of[host].add(source)
            if host in self._holders:
                self._hold(host, new, source)

    def addresses_of(self, name: str) -> list[str]:
        """Those that DNS has given the run for it, and that still count."""
        told = (self._told[source] for source in self._told_of.get(name, ()))
        return sorted({address for _, addresses in told for address in addresses})

    def has_entry(self, host: str, address: str) -> bool:
        """As the kernel's forbids see it: one that has lapsed counts too."""
        return address in self._holders.get(host, ()) or _entry(address, host) in self._lapsed

    def lapse_strays(self) -> None:
        """The entries that an earlier daemon left, and for which nothing speaks any more."""
        held = {_entry(address, host) for host, by in self._holders.items() for address in by}
        for no, address, host in list(self._kernel):
            if no == self._run_no and (address, host) not in held:
                self._lapse((address, host), GRACE)

    def _list(self, host: str) -> None:
        if host.startswith("*."):
            names = [name for name in self._listed if name.endswith(host[1:])]
        else:
            names = [host] if host in self._listed else []
        now = set()
        for name in names:
            for address in map(_plain, self._listed[name]):
                now.add(address)
                _remember(self.static, address, (name,))
        before = {address for address, by in self._holders[host].items() if _HOSTS_FILE in by}
        self._hold(host, now, _HOSTS_FILE)
        self._release(host, before - now, _HOSTS_FILE, GRACE)

    def _hold(self, host: str, addresses: Iterable[str], source: Hashable) -> None:
        for address in addresses:
            self._holders[host].setdefault(address, set()).add(source)
            self._lapsed.pop(_entry(address, host), None)
            with contextlib.suppress(OSError):  # the map is full: the connection will be refused
                self._kernel.put((self._run_no, *_entry(address, host)), (_FOREVER,))

    def _release(self, host: str, addresses: Iterable[str], source: Hashable, grace: float) -> None:
        holders = self._holders[host]
        for address in addresses:
            holders[address].discard(source)
            if not holders[address]:
                del holders[address]
                self._lapse(_entry(address, host), grace)

    def _lapse(self, entry: _Entry, grace: float) -> None:
        if held := self._kernel.get(self._run_no, *entry):
            end = time.clock_gettime_ns(time.CLOCK_BOOTTIME) + int(grace * 10**9)
            try:
                self._kernel.put((self._run_no, *entry), (min(held[0], end),))
            except OSError:
                self._kernel.discard(self._run_no, *entry)
            self._lapsed[entry] = None
        if len(self._lapsed) > MAX_REMEMBERED:
            oldest = next(iter(self._lapsed))
            del self._lapsed[oldest]
            self._kernel.discard(self._run_no, *oldest)


def _entry(address: str, host: str) -> _Entry:
    return abi.pack_address(address), abi.host_id(host)


def _plain(address: str) -> str:
    """As events have it: `::ffff:10.0.0.1` is `10.0.0.1`."""
    return abi.unpack_address(abi.pack_address(address))


def _remember(table: dict[str, list[str]], address: str, names: tuple[str, ...]) -> None:
    earlier = table.get(address, ())
    later = [*(name for name in earlier if name not in names), *names][-_NAMES_KEPT:]
    table.pop(address, None)
    table[address] = later
    if len(table) > MAX_REMEMBERED:
        del table[next(iter(table))]
