"""A run's host names and its machine's own addresses, kept in step with the kernel."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.daemon.network.resolver import Resolver
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state import killing
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.engine import Engine
from agentwatch.policy.judge.actions import Lookup
from agentwatch.policy.judge.profile import Verdict
from agentwatch.policy.judge.verdicts import judge
from agentwatch.policy.tables import Target, TargetKind

if TYPE_CHECKING:
    from agentwatch.daemon.network.own_addresses import AddressWatcher

MIN_TTL = 60  # seconds: clients cache for longer than a short time to live allows
MAX_ENTRIES = 8192  # in the kernel, for each run
_FOREVER = 2**64 - 1
_NAMES_KEPT = 16  # for each address


class _Asker(NamedTuple):
    program: int
    call: int
    pid: int
    tid: int
    ppid: int


class HostNames:
    def __init__(self, engine: Engine, journal: Journal, run: LiveRun) -> None:
        self._engine, self._journal, self._run = engine, journal, run
        self._lock = threading.RLock()
        self._entries: dict[tuple[bytes, bytes], None] = {}  # those that expire, oldest first
        self._asked: dict[str, list[str]] = {}
        self._static: dict[str, list[str]] = {}
        self._network = -1
        self._resolver: Resolver | None = None
        self._watcher: AddressWatcher | None = None
        self._needs_own = False
        self.own: set[str] = set()

    def start(self, init: int, root: int) -> None:
        self._network = os.open(f"/proc/{init}/ns/net", os.O_RDONLY)
        self._resolver = Resolver(self._network, root, self._judge, self._install, self._granted)
        self._engine.runs[self._run.slot].dns_port = self._resolver.port
        self._watch_own()

    def expect(self, targets: Iterable[Target]) -> None:
        """These targets are about to be in force. Netlink is slow to load, so it waits for need."""
        if not self._watcher and any(
            t.kind in (TargetKind.SELF, TargetKind.PUBLIC) for t in targets
        ):
            self._needs_own = True
            self._watch_own()

    def asked(self, address: str) -> list[str]:
        """The names that the run looked up and got this address for, the latest last."""
        return list(self._asked.get(address, ()))

    def static(self, address: str) -> list[str]:
        return list(self._static.get(address, ()))

    def close(self) -> None:
        for part in (self._resolver, self._watcher):
            if part:
                part.close()
        if self._network >= 0:
            os.close(self._network)

    def _watch_own(self) -> None:
        with self._run.lock:
            if self._needs_own and self._network >= 0 and not self._watcher:
                from agentwatch.daemon.network.own_addresses import AddressWatcher

                self._watcher = AddressWatcher(self._network, self._set_own)

    def _set_own(self, addresses: set[str]) -> None:
        own, no = self._engine.own, self._run.no
        wanted = {abi.pack_address(address) for address in addresses}
        for address in wanted:
            own.put((no, address, b""), (1,))
        for key in [key for key in own if key[0] == no and key[1] not in wanted]:
            own.discard(*key)
        self.own = set(map(abi.unpack_address, wanted))

    def _install(self, name: str, answers: list[tuple[str, int | None]]) -> None:
        """Under the name and each wildcard that covers it, so that no policy need be asked."""
        labels = name.split(".")
        patterns = [name, *(".".join(["*", *labels[at:]]) for at in range(1, len(labels)))]
        now = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        with self._lock:
            for text, ttl in answers:
                address = abi.pack_address(text)
                expires = _FOREVER if ttl is None else now + max(ttl, MIN_TTL) * 10**9
                for pattern in patterns:
                    self._put(address, abi.host_id(pattern), expires)
                table = self._static if ttl is None else self._asked
                shown = abi.unpack_address(address)
                table[shown] = [*(n for n in table.pop(shown, ()) if n != name), name][
                    -_NAMES_KEPT:
                ]
                if len(table) > MAX_ENTRIES:
                    del table[next(iter(table))]

    def _put(self, address: bytes, host: bytes, expires: int) -> None:
        hosts, no = self._engine.hosts, self._run.no
        (held,) = hosts.get(no, address, host) or (0,)
        with contextlib.suppress(OSError):  # the map is full: the connection will be refused
            hosts.put((no, address, host), (max(held, expires),))
        self._entries.pop((address, host), None)
        if max(held, expires) != _FOREVER:
            self._entries[address, host] = None
        if len(self._entries) > MAX_ENTRIES:
            oldest = next(iter(self._entries))
            del self._entries[oldest]
            hosts.discard(no, *oldest)

    def _verdict(self, protocol: int, port: int, name: str) -> tuple[_Asker, Verdict] | None:
        """None for a query from outside the run."""
        run = self._run
        kind = socket.SOCK_STREAM if protocol == socket.IPPROTO_TCP else socket.SOCK_DGRAM
        found = self._engine.askers.get(run.no, kind << 16 | port)
        if found is None:
            return None
        asker = _Asker._make(found)
        return asker, judge(run.grants(asker.call), Lookup(name))

    def _granted(self, protocol: int, source_port: int, name: str) -> bool:
        found = self._verdict(protocol, source_port, name)
        return found is not None and found[1].allowed

    def _judge(self, protocol: int, source_port: int, name: str) -> bool:
        found = self._verdict(protocol, source_port, name)
        if found is None:
            return False
        (program, call_no, pid, tid, ppid), verdict = found
        run = self._run
        call = run.calls.get(call_no)
        refused = not verdict.allowed and not run.audit
        outcome = "denied" if refused else "ok"
        if refused:
            spared = pid == self._engine.runs[run.slot].main_pid or bool(call and call.pid == pid)
            if killing.respond(self._engine, run, call_no, pid, verdict.forbidden, True, spared):
                outcome = "killed"
        if call and not verdict.allowed:
            call.note_breach("resolve", name, verdict.rule, outcome)
        fields = {
            "time": time.time_ns(),
            "run": run.no,
            "call": 0 if call_no == abi.NO_SUCH_CALL else call_no,
            "pid": pid,
            "tid": tid,
            "ppid": ppid,
            "program": program,
            "allowed": verdict.allowed,
            "rule": verdict.rule,
            "outcome": outcome,
            "host": name,
        }
        try:  # an answer needs its record, and a flood of refusals must not fill the memory
            self._journal.add("resolve", fields, must=True)
        except AgentwatchError:
            self._engine.runs[run.slot].lost += 1
            return False
        return not refused
