"""What all connections of a proxy have in common."""

import asyncio
import contextlib
import functools
import itertools
import os
import socket
import ssl
import time
from typing import TYPE_CHECKING

from agentwatch.core.text import inert
from agentwatch.core.wire import Message
from agentwatch.daemon.network.egress.proxy.daemon_line import DaemonLine
from agentwatch.daemon.state.secret_values import HeldSecret
from agentwatch.kernel.egress.progress import WriteProgress
from agentwatch.sandbox.company_proxy import CompanyProxies

if TYPE_CHECKING:
    from agentwatch.daemon.network.egress.proxy.authority import CertificateAuthority

_LOOKUP_WAIT = 1.0  # seconds; where only the company's proxy can resolve, DNS may be silent
_LOOKUP_KEPT = 60
_MOST_REMEMBERED = 4096
_REMEDY = (
    "If it pins certificates or has a list of its own, let it trust the file in $SSL_CERT_FILE. "
    "Or take {host} out of the policy's `secrets` and `http`, and grant it with `connect`"
)


class ProxyState:
    def __init__(
        self, settings: Message, authority: "CertificateAuthority | None", progress: WriteProgress
    ) -> None:
        self.authority, self.progress = authority, progress
        self.numbers = itertools.count(-1, -1)  # of tickets; the daemon's are positive
        self.company = CompanyProxies(settings["variables"])
        self.daemon = DaemonLine(self._greeted)
        self.secrets: list[HeldSecret] = []
        self._roots: list[str] = settings["roots"]
        self._lookups: dict[str, tuple[float, asyncio.Future[list[str]]]] = {}
        self._said: set[str] = set()
        self._spoke: dict[tuple[int, str], bool] = {}  # whether a process has sent a host a request

    @functools.cached_property
    def verifier(self) -> ssl.SSLContext:
        """The machine's roots, and those that the caller's variables named at the start."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["http/1.1"])
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        for root in self._roots:
            with contextlib.suppress(ssl.SSLError):
                context.load_verify_locations(cadata=root)
        return context

    async def look_up(self, host: str, patient: bool) -> list[str]:
        """Empty if the machine's DNS does not know it."""
        now = time.monotonic()
        began, task = self._lookups.get(host, (0.0, None))
        if not task or now - began > _LOOKUP_KEPT:
            if len(self._lookups) > _MOST_REMEMBERED:
                self._lookups.clear()
            began, task = self._lookups[host] = now, asyncio.ensure_future(_addresses(host))
        if not task.done():
            await asyncio.wait([task], timeout=None if patient else began + _LOOKUP_WAIT - now)
        if task.done() and patient and not task.result():
            self._lookups.pop(host, None)
        return task.result() if task.done() else []

    def note_rejection(self, host: str) -> None:
        self._warn(host, f"a client has rejected the run's certificate for {host}")

    def note_client(self, pid: int, host: str, has_asked: bool) -> None:
        """A client that pins often just hangs up. So does one that had connected in advance."""
        if (pid, host) in self._spoke or len(self._spoke) < _MOST_REMEMBERED:
            self._spoke[pid, host] = has_asked or self._spoke.get((pid, host), False)

    def last_words(self) -> None:
        for (_, host), has_asked in self._spoke.items():
            if not has_asked:
                self._warn(host, f"a client hung up on seeing the run's certificate for {host}")

    def _warn(self, host: str, text: str) -> None:
        if host not in self._said and len(self._said) < _MOST_REMEMBERED:
            self._said.add(host)
            line = inert(f"agentwatch: warning: {text}. {_REMEDY.format(host=host)}")
            with contextlib.suppress(OSError):
                os.write(2, line.encode() + b"\n")

    def _greeted(self, greeting: Message) -> None:
        """The first daemon's values stay: a later one may have lost them."""
        self.secrets = self.secrets or [HeldSecret(*each) for each in greeting["secrets"]]


async def _addresses(host: str) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    except OSError:
        return []
    return list(dict.fromkeys(str(each[4][0]) for each in found))
