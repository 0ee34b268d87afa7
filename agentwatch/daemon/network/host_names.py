"""A run's host names and its machine's own addresses, kept in step with the kernel."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from agentwatch.core.layout import Layout
from agentwatch.core.threads import on_new_thread
from agentwatch.daemon.network.clients import AskingTask
from agentwatch.daemon.network.egress import diverting
from agentwatch.daemon.network.known_addresses import KnownAddresses
from agentwatch.daemon.network.resolver import Resolver
from agentwatch.daemon.network.resolver.owner import AddressAnswer, ResolverSettings, UpstreamRoute
from agentwatch.daemon.network.settings.authorship import run_may_write
from agentwatch.daemon.network.settings.follower import SettingsFollower
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.engine import Engine
from agentwatch.policy.tables import Target, TargetKind, TargetLiteral

if TYPE_CHECKING:
    from agentwatch.daemon.network.egress.attendant import ProxyAttendant
    from agentwatch.daemon.network.own_addresses import AddressWatcher

_LAST_LOOKUPS = 10.0  # seconds
_LOOK_AHEAD_WAIT = 2.0
_LOCALHOST = ("127.0.0.1", "::1")


class HostNames:
    """The run's `RunNetwork`, its resolver's `ResolverOwner`, and its proxy's `NameBook`."""

    def __init__(self, layout: Layout, engine: Engine, journal: Journal, run: LiveRun) -> None:
        self._engine, self._journal, self._run = engine, journal, run
        self._files = f"{layout.live}/{run.id}"  # how their names begin
        self._known = KnownAddresses(engine.hosts, run, self._files + ".leases")
        self._parts = contextlib.ExitStack()
        self._network = -1
        self._watcher: AddressWatcher | None = None
        self._resolver: Resolver | None = None
        self._proxy_socket = layout.proxy_socket(run.id)
        self._attendant: ProxyAttendant | None = None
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
        if run.proxy:
            self.expect(diverting.targets_of(run.proxy))
        if earlier_port:
            for call in list(run.calls.values()):
                self.expect_arguments(e for e in call.literals if isinstance(e, TargetLiteral))
            known.adopt()
        resolver = self._resolver = Resolver(self._network, self, earlier_port)
        self._parts.callback(resolver.close)
        known.renew_with(resolver.ask_again)
        self._engine.runs[run.slot].dns_port = resolver.port
        self._watch_own()
        if run.proxy:
            self._attend(resolver)

    def _attend(self, resolver: Resolver) -> None:
        from agentwatch.daemon.network.egress import attendant

        self._attendant = attendant.ProxyAttendant(
            self._proxy_socket, self._engine, self._journal, self._run, self
        )
        self._parts.callback(self._attendant.close)
        listed = self.settings().hosts
        if hosts := [host for host in diverting.to_guard(self._run) if host not in listed]:
            threading.Thread(target=self._look_ahead, args=(resolver, hosts), daemon=True).start()

    def look_ahead(self, hosts: list[str]) -> None:
        """Waits a moment for these names' addresses."""
        unlisted = [host for host in hosts if host not in self.settings().hosts]
        if self._resolver and unlisted:
            work = functools.partial(self._look_ahead, self._resolver, unlisted)
            with contextlib.suppress(TimeoutError):
                on_new_thread(work, _LOOK_AHEAD_WAIT)

    def _look_ahead(self, resolver: Resolver, hosts: list[str]) -> None:
        """Or a client that knows such a host's address would not be led to the proxy."""
        for host in hosts:
            for six in (False, True):
                with contextlib.suppress(OSError, ValueError):  # as when the run has ended
                    found = resolver.ask_again(AddressAnswer(host, six, (), 0, UpstreamRoute()))
                    if found and found.addresses:
                        self.install(found, ())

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

    def names_of(self, address: str) -> list[str]:
        return [*self.asked(address), *self.static(address)]

    def addresses_of(self, name: str, *, listed: bool) -> list[str]:
        return self.settings().hosts.get(name, []) if listed else self._known.addresses_of(name)

    def leads_to(self, host: str, address: str) -> bool:
        """`host` is a name, a wildcard or an address."""
        if host in (address, *self.asked(address)) or self._known.has_entry(host, address):
            return True
        is_local = host == "localhost" and address in _LOCALHOST
        return is_local or address in self.addresses_of(host, listed=True)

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
        if self._attendant:
            self._attendant.close()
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
