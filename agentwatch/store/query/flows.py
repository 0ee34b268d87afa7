"""Reading what runs have sent and received."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from agentwatch.records import times
from agentwatch.store.query.reader import Reader
from agentwatch.store.query.selection import Where, paged

_SELECT = (
    "SELECT f.seq, r.id, c.id, c.uid, c.tool, f.pid, f.program, f.protocol, f.inbound, f.host,"
    " f.address, f.port, f.connections, f.reused, f.bytes_sent, f.bytes_received, f.first, f.time,"
    " f.last_sent FROM flow_rows f"
    " LEFT JOIN run_starts r ON r.no = f.run LEFT JOIN call_begins c ON c.no = f.call"
)
_NAMES = (
    *("seq", "run", "call", "call_uid", "tool", "pid", "program", "protocol", "inbound", "host"),
    *("address", "port", "connections", "reused", "bytes_sent", "bytes_received"),
)
_IS_NEWEST = (
    "NOT EXISTS (SELECT 1 FROM flow_rows n WHERE n.run = f.run AND n.flow = f.flow"
    " AND n.seq > f.seq)"
)


@dataclass(slots=True, kw_only=True)
class Flow:
    """What one process, in one call, has exchanged with one destination, up to `last`."""

    seq: int
    run: str | None
    call: str | None
    call_uid: str | None
    tool: str | None
    pid: int
    program: str | None
    protocol: Literal["tcp", "udp"]
    inbound: bool  # the peer came to the run, and `port` is the run's own
    host: str | None
    address: str
    port: int
    connections: int  # that it opened or accepted
    reused: int  # connections that it took over from another call
    bytes_sent: int
    bytes_received: int
    first: str
    last: str
    last_sent: str | None


def flows(reader: Reader, *, every_reading: bool = False, **filters: Any) -> Iterator[Flow]:
    """Each flow's last reading, oldest first. It takes the filters of `Reader.selection`."""
    selection, where = reader.selection(**filters), Where()
    where.owner("f.run", "f.call", selection)
    where.during("f.first", "f.time", selection)
    if not every_reading:
        where.add(_IS_NEWEST)
    bounds = selection.after, min(selection.through, reader.head())
    for *plain, first, last, last_sent in paged(reader.db, _SELECT, where, "f.seq", bounds):
        fields: dict[str, Any] = dict(zip(_NAMES, plain, strict=True))
        fields |= {"inbound": bool(fields["inbound"]), "last_sent": times.show_optional(last_sent)}
        yield Flow(**fields, first=times.show(first), last=times.show(last))


def is_counted(reader: Reader, run: str) -> bool:
    """The release that counted no bytes is the one that stored its policies in format 1."""
    return bool((reader.bound(run) or {}).get("format", 1) > 1)
