"""The connections that may have carried a file: those that sent data after their call read it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from agentwatch.records.event import Event
from agentwatch.store.query.flows import Flow, flows, is_counted
from agentwatch.store.query.reader import Reader

_SHELLS = ("sh", "dash", "bash", "zsh", "ksh", "ash", "fish", "busybox")
_CONNECTIONS = 2000  # of one call
_CALLS_KEPT = 16


@dataclass
class Carrier:
    event: Event  # the connection, or the listening socket that accepted it
    bytes_sent: int | None = None  # all that the process sent there; None if nothing was counted
    bytes_received: int | None = None
    peer: str | None = None  # who came to a listening socket


def is_shell(event: Event) -> bool:
    return os.path.basename(event.program or "") in _SHELLS


def are_kin(one: Event, other: Event) -> bool:
    """Outside calls: whether two events are of one process, or of one shell's command line."""
    if one.pid == other.pid:
        return True
    if one.pid == other.ppid or one.ppid == other.pid:
        return is_shell(one if one.pid == other.ppid else other)
    return False


class Carriers:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._of_call = lru_cache(_CALLS_KEPT)(self._read)

    def after(self, read: Event) -> Iterator[Carrier]:
        if read.run is None:
            return
        events, counts = self._of_call(read.run, read.call_uid)
        if counts is None:
            later = (e for e in events if e.op == "connect" and e.seq > read.seq)
            yield from (Carrier(event) for event in later if _could_have_it(read, event))
            return
        for group in counts:
            if any(flow.last_sent and flow.last_sent >= read.time for flow in group):
                carrier = _carrier(group, events, read)
                if _could_have_it(read, carrier.event):
                    yield carrier

    def _read(self, run: str, call: str | None) -> tuple[list[Event], list[list[Flow]] | None]:
        """A call's connections, and its flows by process and destination."""
        reader, outside = self._reader, call is None
        found = reader.events(run=run, call=call, outside=outside, ops=("connect", "listen"))
        events = list(islice((e for e in found if e.port and e.took_effect), _CONNECTIONS))
        if not is_counted(reader, run):
            return events, None
        groups: dict[tuple[object, ...], list[Flow]] = {}
        for flow in flows(reader, run=run, call=call, outside=outside):
            groups.setdefault(
                (flow.pid, flow.address or flow.host, flow.port, flow.inbound), []
            ).append(flow)
        return events, list(groups.values())


def _could_have_it(read: Event, connection: Event) -> bool:
    """Outside calls, a process hands data only to its parent, children and siblings."""
    near = read.pid, read.ppid
    return bool(read.call_uid) or connection.pid in near or connection.ppid in near


def _carrier(group: list[Flow], events: list[Event], read: Event) -> Carrier:
    flow = group[-1]
    op = "listen" if flow.inbound else "connect"
    fitting = [
        event
        for event in events
        if (event.op, event.port) == (op, flow.port)
        and (
            flow.inbound
            or (event.address or event.host) in (flow.address or flow.host, "0.0.0.0", "::")
        )
    ]
    own = [event for event in fitting if event.pid == flow.pid] or fitting
    # The first connection after the read, or else the last that was open by then.
    event = next((e for e in own if e.seq > read.seq), own[-1] if own else _as_event(flow))
    sent, received = sum(f.bytes_sent for f in group), sum(f.bytes_received for f in group)
    return Carrier(event, sent, received, flow.address if flow.inbound else None)


def _as_event(flow: Flow) -> Event:
    """For a socket that another call opened, and that has no event in this one."""
    return Event(
        seq=flow.seq,
        time=flow.last_sent or flow.last,
        run=flow.run,
        call=flow.call,
        call_uid=flow.call_uid,
        tool=flow.tool,
        pid=flow.pid,
        tid=flow.pid,
        ppid=0,
        program=flow.program,
        op="connect",
        verdict="allow",
        rule=None,
        outcome="ok",
        prevented=None,
        address=flow.address or None,
        port=flow.port,
        host=flow.host,
        reused=True,
    )
