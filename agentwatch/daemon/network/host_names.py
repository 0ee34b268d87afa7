"""A run's host names and its machine's own addresses, kept in step with the kernel."""

import contextlib
import functools
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from agentwatch.core.layout import Layout
from agentwatch.daemon.network.clients import AskingTask
from agentwatch.daemon.network.known_addresses import KnownAddresses
from agentwatch.daemon.network.resolver import Resolver
from agentwatch.daemon.network.resolver.owner import AddressAnswer, ResolverSettings
from agentwatch.daemon.network.settings.authorship import run_may_write
from agentwatch.daemon.network.settings.follower import SettingsFollower
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.engine import Engine
from agentwatch.policy.tables import Target, TargetKind, TargetLiteral

if TYPE_CHECKING:
    from agentwatch.daemon.network.own_addresses import AddressWatcher

_LAST_LOOKUPS = 10.0  # seconds


class HostNames:
    """The run's `RunNetwork`, and its resolver's `ResolverOwner`."""

    def __init__(self, layout: Layout, engine: Engine, journal: Journal, run: LiveRun) -> None:
        self._engine, self._journal, self._run = engine, journal, run
        self._files = f"{layout.live}/{run.id}"  # how their names begin
        self._known = KnownAddresses(engine.hosts, run, self._files + ".leases")
        self._parts = contextlib.ExitStack()
        self._network = -1
        self._watcher: AddressWatcher | None = None
        self._resolver: Resolver | None = None
        self._needs_own = False
        self.own: set[str] = set()

    def start(self, init: int, root: int) -> None:
        run, known = self._run, self._known
        earlier_port = self._engine.runs[run.slot].dns_port  # that of an earlier daemon
        self._network = os.open(f"/proc/{init}/ns/net", os.O_RDONLY)
        self._parts.callback(os.close, self._network)
        self._follower = SettingsFollower(
            init, root, self._files, functools.partial(run_may_write, run), known.set_listed
        )
        self._parts.callback(self._follower.close)
        if earlier_port:
            for call in list(run.calls.values()):
                self.expect_arguments(e for e in call.literals if isinstance(e, TargetLiteral))
            known.adopt()
        resolver = self._resolver = Resolver(self._network, self, earlier_port)
        self._parts.callback(resolver.close)
        known.renew_with(resolver.ask_again)
        self._engine.runs[run.slot].dns_port = resolver.port
        self._watch_own()

    def expect(self, targets: Iterable[Target]) -> None:
        """These targets are about to be in force. Netlink is slow to load, so it waits for need."""
        for target in targets:
            if target.host is not None:
                self._known.want(target.host)
            elif target.kind in (TargetKind.SELF, TargetKind.PUBLIC) and not self._watcher:
                self._needs_own = True
                self._watch_own()

    def expect_arguments(self, literals: Iterable[TargetLiteral]) -> None:
        for literal in literals:
            self.expect(literal.within)
            if literal.target.host is not None:
                self._known.want_argument(literal.target.host)

    def asked(self, address: str) -> list[str]:
        """The names that the run looked up and got this address for, the latest last."""
        return self._known.names_of(address, listed=False)

    def static(self, address: str) -> list[str]:
        return self._known.names_of(address, listed=True)

    def settings(self) -> ResolverSettings:
        return self._follower.current()

    def client(self, protocol: int, port: int) -> AskingTask | None:
        try:
            return AskingTask(self._engine, self._journal, self._run, protocol, port)
        except KeyError:
            return None

    def install(self, answer: AddressAnswer, short_names: tuple[str, ...]) -> None:
        self._known.give(answer, short_names)

    def settle(self) -> None:
        """For a run whose processes are gone: their last look-ups go on record, or are counted."""
        if self._resolver:
            self._engine.runs[self._run.slot].lost += self._resolver.settle(_LAST_LOOKUPS)

    def close(self) -> None:
        self._known.close()
        if self._watcher:
            self._watcher.close()
        self._parts.close()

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
