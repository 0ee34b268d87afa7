"""What this machine knows of addresses without sending a packet."""

from functools import cached_property
from ipaddress import IPv6Address

from agentwatch.core.linux import name_files
from agentwatch.policy.binding.disk import head
from agentwatch.policy.matching import targets


class LocalNetwork:
    """Each file is read once. A run's daemon gives the kernel the same facts."""

    def address_of(self, name: str) -> str | None:
        """The address that /etc/hosts gives the name, IPv4 first. A client then asks no server."""
        listed = self._hosts.get(name, ["127.0.0.1"] if name == "localhost" else [])
        return min(listed, key=lambda address: ":" in address, default=None)

    def names_of(self, address: str) -> list[str]:
        return self._names.get(targets.address(address, connecting=True), [])

    def is_own(self, address: str) -> bool:
        found = targets.address(address)
        if found.ipv4_mapped is None:
            return f"{int(found):032x}" in self._own
        return f"|-- {found.ipv4_mapped} /32 host LOCAL" in self._own

    @cached_property
    def _hosts(self) -> dict[str, list[str]]:
        return name_files.hosts(head("/etc/hosts", name_files.MAX_BYTES))

    @cached_property
    def _names(self) -> dict[IPv6Address, list[str]]:
        names: dict[IPv6Address, list[str]] = {}
        for name, addresses in self._hosts.items():
            for address in addresses:
                names.setdefault(targets.address(address), []).append(name)
        return names

    @cached_property
    def _own(self) -> str:
        return " ".join(word for name in ("if_inet6", "fib_trie") for word in _words(name))


def _words(name: str) -> list[str]:
    try:
        with open(f"/proc/net/{name}", encoding="ascii") as file:
            return file.read().split()
    except OSError:
        return []
