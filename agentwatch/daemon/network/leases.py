"""How long an address counts for a name. Clients keep addresses for far longer than DNS says.

So the daemon asks again in their place, and takes back only what DNS no longer gives.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from agentwatch.daemon.network.resolver.owner import AddressAnswer

# In seconds.
MIN_TTL = 60
SECOND_OPINION = 10  # at the least, between the two answers that an address must be missing from
LONGEST_PAUSE = 3600  # between questions for a name that the run has stopped looking up
POOL_WINDOW = 600  # a name whose answer changes twice in this time gives out parts of a pool
POOL_MEMORY = 86400

MAX_ADDRESSES = 8192  # of a run
MAX_EARLIER = 512  # of a name, apart from those of its latest answer

LeaseKey = tuple[str, bool]  # the name, and whether the addresses are IPv6


@dataclass(slots=True)
class _Held:
    seen: float  # when an answer last had it
    until: float  # it counts this long at least
    misses: int = 0
    counts: bool = True


@dataclass(slots=True, eq=False)
class Lease:
    """One name's addresses of one family."""

    answer: AddressAnswer  # the latest
    short_names: tuple[str, ...] = ()
    looked_up: float = 0
    due: float = 0
    changed: float | None = None
    is_pool: bool = False
    held: dict[str, _Held] = field(default_factory=dict)

    @property
    def key(self) -> LeaseKey:
        return self.answer.name, self.answer.six

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.short_names, self.answer.name)

    @property
    def addresses(self) -> list[str]:
        """Those that count now."""
        return [address for address, held in self.held.items() if held.counts]

    def note(self, answer: AddressAnswer, now: float) -> None:
        old, new = set(self.answer.addresses), set(answer.addresses)
        if old and new and old != new:
            window = max(POOL_WINDOW, 2 * answer.ttl)
            self.is_pool |= self.changed is not None and now - self.changed <= window
            self.changed = now
        self.answer, until = answer, now + max(answer.ttl, MIN_TTL)
        for address in self.held.keys() & answer.addresses:
            self.held[address] = _Held(now, max(until, self.held[address].until))


class Leases:
    """`publish` gets each lease whose addresses may have changed. The caller locks.

    `is_named` says whether a rule's grant depends on a name. No other is asked for again.
    """

    def __init__(self, publish: Callable[[Lease], None], is_named: Callable[[str], bool]) -> None:
        self._publish, self._is_named = publish, is_named
        self._leases: dict[LeaseKey, Lease] = {}  # the one that was looked up longest ago first
        self._size = 0

    def __iter__(self) -> Iterator[Lease]:
        return iter(self._leases.values())

    def give(self, answer: AddressAnswer, short_names: tuple[str, ...], now: float) -> None:
        """A client is about to get this answer."""
        lease = self._leases.pop((answer.name, answer.six), None) or Lease(answer)
        self._leases[lease.key] = lease
        for address in set(answer.addresses) - lease.held.keys():
            lease.held[address] = _Held(now, now)
            self._size += 1
        lease.short_names = tuple(dict.fromkeys((*lease.short_names, *short_names)))
        lease.looked_up = now
        lease.note(answer, now)
        earlier = sorted(lease.held.keys() - answer.addresses, key=lambda a: lease.held[a].seen)
        self._drop(lease, earlier[:-MAX_EARLIER])
        # An address that this answer lacks keeps its own turn.
        turn = now + max(answer.ttl, MIN_TTL) - SECOND_OPINION
        has_all = set(lease.addresses) == set(answer.addresses)
        lease.due = turn if has_all else min(lease.due, turn)
        self._publish(lease)
        self._make_room(lease)

    def due(self, now: float) -> list[Lease]:
        """Those to ask for again. Each then goes to `review`."""
        found = []
        for lease in sorted((each for each in self if each.due <= now), key=lambda each: each.due):
            if any(map(self._is_named, lease.names)):
                found.append(lease)
            else:
                lease.due = now + self._pause(lease, now)
        return found

    def review(self, lease: Lease, answer: AddressAnswer | None, now: float) -> None:
        """With no answer, as when the network is down, all stays as it is."""
        if self._leases.get(lease.key) is not lease:
            return
        if answer:
            lease.note(answer, now)
        lease.due = now + self._pause(lease, now)
        if not answer:
            return
        in_doubt = []
        for address in lease.held.keys() - set(answer.addresses):
            held = lease.held[address]
            held.misses += 1
            is_old = now - held.seen > POOL_MEMORY
            if lease.is_pool and answer.addresses and not is_old:
                held.counts, held.misses = True, 0
            elif held.misses > 1 and now >= held.until:
                held.counts = False
                if is_old:
                    self._drop(lease, [address])
            else:
                in_doubt.append(held.until)
        if in_doubt:  # a cache upstream has another answer only when this one has expired
            wait = max(SECOND_OPINION, min(answer.ttl + 1, LONGEST_PAUSE))
            lease.due = max(min(in_doubt), now + wait)
        self._publish(lease)

    def _drop(self, lease: Lease, addresses: list[str]) -> None:
        for address in addresses:
            del lease.held[address]
        self._size -= len(addresses)
        if not lease.held:
            self._leases.pop(lease.key, None)

    def _pause(self, lease: Lease, now: float) -> float:
        return max(lease.answer.ttl, MIN_TTL, min(now - lease.looked_up, LONGEST_PAUSE))

    def _make_room(self, latest: Lease) -> None:
        """Names that no rule depends on go first, and a batch at a time."""
        if self._size <= MAX_ADDRESSES:
            return
        older = [lease for lease in self if lease is not latest]
        unnamed = (lease for lease in older if not any(map(self._is_named, lease.names)))
        for lease in itertools.chain(unnamed, older):
            if self._size <= MAX_ADDRESSES * 7 // 8:
                break
            self._drop(lease, list(lease.held))
            self._publish(lease)
