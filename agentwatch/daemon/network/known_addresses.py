"""What a run's names stand for: the leases, the kernel's table, and the thread that renews them."""

import logging
import threading
import time
from collections.abc import Callable

from agentwatch.daemon.network import leases
from agentwatch.daemon.network.address_table import AddressTable, covering
from agentwatch.daemon.network.lease_file import LeaseFile
from agentwatch.daemon.network.leases import Lease, Leases
from agentwatch.daemon.network.resolver.owner import AddressAnswer
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel.maps import HashMap
from agentwatch.policy.judge.actions import Lookup
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge
from agentwatch.policy.tables import TargetLiteral

MAX_ARGUMENTS = 1024  # hosts from the arguments of calls that have ended
QUESTIONS_A_SECOND = 20

log = logging.getLogger(__name__)


class KnownAddresses:
    def __init__(self, kernel: HashMap, run: LiveRun, path: str) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._table, self._file = AddressTable(kernel, run.no), LeaseFile(path)
        self._leases = Leases(self._publish, self._is_named)
        self._of_rules: set[str] = set()
        self._of_arguments: dict[str, None] = {}  # the one that was used longest ago first
        self._ask: Callable[[AddressAnswer], AddressAnswer | None] = lambda earlier: None
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    def want(self, host: str) -> None:
        """A rule names this host."""
        with self._lock:
            self._of_rules.add(host)
            self._table.want(host)

    def want_argument(self, host: str) -> None:
        """A call's argument names this host."""
        with self._lock:
            self._of_arguments.pop(host, None)
            self._of_arguments[host] = None
            self._table.want(host)
            if len(self._of_arguments) > MAX_ARGUMENTS + len(self._run.calls):
                self._forget_arguments()

    def names_of(self, address: str, *, listed: bool) -> list[str]:
        with self._lock:
            return list((self._table.static if listed else self._table.asked).get(address, ()))

    def addresses_of(self, name: str) -> list[str]:
        with self._lock:
            return self._table.addresses_of(name)

    def has_entry(self, host: str, address: str) -> bool:
        with self._lock:
            return self._table.has_entry(host, address)

    def set_listed(self, hosts: dict[str, list[str]]) -> None:
        with self._lock:
            if not self._closed.is_set():
                self._table.set_listed(hosts)

    def give(self, answer: AddressAnswer, short_names: tuple[str, ...]) -> None:
        with self._lock:
            if not self._closed.is_set():
                self._leases.give(answer, short_names, _now())
                if not self._thread:
                    thread = threading.Thread(target=self._serve, name="leases", daemon=True)
                    thread.start()
                    self._thread = thread

    def adopt(self) -> None:
        """Goes on from an earlier daemon."""
        for generation in self._run.generations.values():
            for profile in generation.compiled.profiles():
                for target in profile.targets():
                    if target.host is not None:
                        self.want(target.host)
        for answer, short_names in self._file.read():
            self.give(answer, short_names)
        with self._lock:
            self._table.lapse_strays()

    def renew_with(self, ask: Callable[[AddressAnswer], AddressAnswer | None]) -> None:
        self._ask = ask

    def close(self) -> None:
        """From now on the kernel's table and the file are left alone."""
        with self._lock:
            self._closed.set()

    def _publish(self, lease: Lease) -> None:
        self._table.set_told(lease.key, lease.names, lease.addresses)
        self._file.note(lease)

    def _is_named(self, name: str) -> bool:
        if name in self._of_arguments:
            return True
        if self._of_rules.isdisjoint(covering(name)):
            return False
        profiles = self._run.policy.compiled.profiles()  # a reload may have taken the grant away
        return any(judge([Grant(profile)], Lookup(name)).allowed for profile in profiles)

    def _forget_arguments(self) -> None:
        literals = (each for call in list(self._run.calls.values()) for each in call.literals)
        in_use = {each.target.host for each in literals if isinstance(each, TargetLiteral)}
        for host in list(self._of_arguments)[: -MAX_ARGUMENTS * 7 // 8]:
            if host not in in_use:
                del self._of_arguments[host]
                if host not in self._of_rules:
                    self._table.unwant(host)

    def _serve(self) -> None:
        while not self._closed.wait(leases.SECOND_OPINION / 10):
            try:
                self._renew()
            except Exception:
                if not self._closed.is_set():
                    log.exception("the addresses of run %s were not renewed", self._run.id)
                    self._closed.wait(leases.MIN_TTL)

    def _renew(self) -> None:
        with self._lock:
            due = self._leases.due(_now())
        for lease in due:
            answer = self._ask(lease.answer)
            with self._lock:
                if self._closed.is_set():
                    return
                self._leases.review(lease, answer, _now())
            if self._closed.wait(1 / QUESTIONS_A_SECOND):
                return


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
