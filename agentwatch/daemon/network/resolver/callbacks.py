"""What the resolver asks of its owner."""

from collections.abc import Callable

# Takes the protocol, the client's port and the name.
MayResolve = Callable[[int, int, str], bool]
# Takes a name and its addresses, each with its time to live. One from /etc/hosts has none.
Install = Callable[[str, list[tuple[str, int | None]]], None]
