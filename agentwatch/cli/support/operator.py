"""How a command reaches the daemon."""

from agentwatch.cli.support.sudo import ensure_root
from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout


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
