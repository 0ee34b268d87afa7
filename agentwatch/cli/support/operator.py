"""How a command reaches the daemon."""

import contextlib

from agentwatch.cli.support.sudo import ensure_root
from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.store.query.bundled import BundleLayout

_INTAKE_WAIT = 30.0
_COUNTS_WAIT = 2.0


def ask(layout: Layout, message: wire.Message) -> wire.Message:
    """Raises DaemonDown if there is none. Goes through sudo only if the socket is closed to us."""
    try:
        sock = wire.connect(layout.operator_socket)
    except PermissionError:
        ensure_root()
        raise AgentwatchError(
            f"{layout.operator_socket} is closed to this process; no run may use the daemon's"
            " commands, so give them outside"
        ) from None
    with sock:
        return wire.ask(sock, message)


def await_changes(layout: Layout) -> None:
    """A run that changed many files returns before they are in the chain. This waits for them."""
    with (
        contextlib.suppress(AgentwatchError, OSError),
        wire.connect(layout.operator_socket) as sock,
    ):
        sock.settimeout(_INTAKE_WAIT)
        wire.ask(sock, {"op": "take_in"})


def await_counts(layout: Layout) -> None:
    """Has a daemon, if there is one within reach, record the bytes that live runs have sent."""
    if isinstance(layout, BundleLayout):
        return
    with (
        contextlib.suppress(AgentwatchError, OSError),
        wire.connect(layout.operator_socket) as sock,
    ):
        sock.settimeout(2 * _COUNTS_WAIT)
        wire.ask(sock, {"op": "flush", "timeout": _COUNTS_WAIT})
