"""What calls have sent and received, summed by destination."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Literal

from agentwatch.policy.binding.network import LocalNetwork
from agentwatch.policy.matching import targets
from agentwatch.records.values import Fields
from agentwatch.store.query.flows import Flow

Grouping = Literal["host", "tool", "call"]

_WHO_AND_WHERE = (
    *("run", "call", "call_uid", "tool"),
    *("host", "address", "port", "protocol", "inbound"),
)


@dataclass
class CallDestination:
    run: str | None
    call: str | None
    call_uid: str | None
    tool: str | None
    host: str | None
    address: str
    port: int
    protocol: str
    inbound: bool
    first: str
    last: str
    connections: int = 0  # that the call used
    reused: int = 0  # of those, how many another call had opened
    bytes_sent: int = 0
    bytes_received: int = 0

    def to_json(self) -> Fields:
        return asdict(self)


@dataclass
class HostTotal:
    """A row of the table for people. `who` is empty where it is not grouped by that."""

    who: tuple[str | None, ...]
    host: str
    inbound: bool
    rows: list[CallDestination]

    @property
    def connections(self) -> int:
        """A connection that several calls used counts once."""
        return max(sum(row.connections - row.reused for row in self.rows), 1)

    @property
    def bytes_sent(self) -> int:
        return sum(row.bytes_sent for row in self.rows)

    @property
    def bytes_received(self) -> int:
        return sum(row.bytes_received for row in self.rows)


def of_calls(flows: Iterable[Flow]) -> list[CallDestination]:
    """One for each call and destination, in the order in which they began."""
    rows: dict[tuple[object, ...], CallDestination] = {}
    for flow in flows:
        shared = {name: getattr(flow, name) for name in _WHO_AND_WHERE}
        fresh = CallDestination(**shared, first=flow.first, last=flow.last)
        row = rows.setdefault(tuple(shared.values()), fresh)
        row.first, row.last = min(row.first, flow.first), max(row.last, flow.last)
        row.connections += flow.connections + flow.reused
        row.reused += flow.reused
        row.bytes_sent += flow.bytes_sent
        row.bytes_received += flow.bytes_received
    for row in rows.values():
        if not row.connections:  # one that was open before the times that were asked for
            row.connections = row.reused = 1
    return sorted(_without_echoes(list(rows.values())), key=lambda row: row.first)


def _without_echoes(rows: list[CallDestination]) -> Iterator[CallDestination]:
    """A connection from a run to itself is counted at both ends. The client's end stands for it."""
    surplus: dict[tuple[object, ...], tuple[int, int]] = {}
    for row in filter(_is_on_loopback, rows):
        sent, received = surplus.get(key := (row.run, row.protocol, row.port), (0, 0))
        if row.inbound:
            surplus[key] = sent - row.bytes_received, received - row.bytes_sent
        else:
            surplus[key] = sent + row.bytes_sent, received + row.bytes_received
    for row in rows:
        is_echo = row.inbound and _is_on_loopback(row)
        if not is_echo or min(surplus[row.run, row.protocol, row.port]) < 0:
            yield row


def _is_on_loopback(row: CallDestination) -> bool:
    place = targets.address(row.address) if row.address else None
    return bool(place and any(place in network for network in targets.LOOPBACK))


def to_host(rows: Iterable[CallDestination], text: str) -> list[CallDestination]:
    """`text` is a target, as in a policy. Raises ValueError."""
    wanted, network = targets.parse(text), LocalNetwork()

    def matches(row: CallDestination) -> bool:
        if not row.address:  # only a company's proxy has resolved it
            return any(targets.matches(t, None, row.port, (row.host or "",), False) for t in wanted)
        names = (row.host,) if row.host else tuple(network.names_of(row.address))
        place, own = targets.address(row.address), network.is_own(row.address)
        return any(targets.matches(each, place, row.port, names, own) for each in wanted)

    return list(filter(matches, rows))


def totals(rows: Iterable[CallDestination], by: Grouping) -> list[HostTotal]:
    """Those that were sent the most come first."""
    found: dict[tuple[object, ...], HostTotal] = {}
    for row in rows:
        who = {"host": (), "tool": (row.tool,), "call": (row.tool, row.call, row.call_uid)}[by]
        key = who, row.host or row.address, row.inbound
        found.setdefault(key, HostTotal(*key, [])).rows.append(row)
    return sorted(found.values(), key=lambda total: -total.bytes_sent)
