"""What the resolver asks of its owner, and what it tells it."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from agentwatch.core.linux.name_files import ResolvConf


class ResolverSettings(NamedTuple):
    conf: ResolvConf
    search: tuple[str, ...]  # today's domains, then earlier ones, which a process may still use
    hosts: dict[str, list[str]]
    host_name: str


class NameGrant(Enum):
    """What a client's policy says of a name."""

    FORBIDDEN = auto()
    NONE = auto()
    ANY_NAME = auto()  # by `public` or `any`
    WILDCARD = auto()
    EXACT = auto()

    @property
    def allows(self) -> bool:
        return self not in (NameGrant.FORBIDDEN, NameGrant.NONE)


class UpstreamRoute(NamedTuple):
    """How a client asked, and so how the question is passed on."""

    server: str | None = None
    tcp: bool = False
    edns: bool = False


class AddressAnswer(NamedTuple):
    """What a server said of a name's addresses of one family."""

    name: str
    six: bool
    addresses: tuple[str, ...]
    ttl: int
    route: UpstreamRoute


class DnsClient(Protocol):
    """The task that sent a query."""

    server: str | None  # the one that it addressed, where that is known
    audited: bool  # its breaches are only recorded

    def grant(self, name: str) -> NameGrant:
        """Records nothing."""

    def judge(self, name: str) -> bool:
        """Records the look-up, and says whether it may go on."""

    def own_search(self) -> tuple[str, ...]:
        """The domains of its LOCALDOMAIN."""


class ResolverOwner(Protocol):
    """It is called from several threads."""

    def settings(self) -> ResolverSettings: ...

    def client(self, protocol: int, port: int) -> DnsClient | None:
        """None for a query from outside the run."""

    def install(self, answer: AddressAnswer, short_names: tuple[str, ...]) -> None:
        """Before the client gets the addresses. They count for the short names too."""

    def asked(self, address: str) -> list[str]:
        """The names that the run looked up and got this address for."""
