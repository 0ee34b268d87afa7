"""The proxy's listeners."""

import asyncio
import concurrent.futures.thread  # noqa: F401  (asyncio would import it at the first look-up)
import os
import socket
import sys
import traceback
from typing import TYPE_CHECKING

from agentwatch.core.wire import Message
from agentwatch.daemon.network.egress.proxy.session import ProxySession
from agentwatch.daemon.network.egress.proxy.shared import ProxyState
from agentwatch.daemon.network.egress.proxy.streams import TcpStream
from agentwatch.kernel.egress.progress import WriteProgress
from agentwatch.policy.matching import urls

if TYPE_CHECKING:
    from agentwatch.daemon.network.egress.proxy.authority import CertificateAuthority

MAX_CONNECTIONS = 4096
_LAST_WAIT = 0.2  # seconds for connections whose clients have just ended with the run


def warm_up(authority: "CertificateAuthority | None") -> None:
    """Has the libraries load what they load only at first use."""
    for codec in ("idna", "latin-1", "ascii"):
        "localhost".encode(codec)
    urls.path_matches("/a/*", "/a/b")
    if authority:
        authority.context("localhost")


def serve(
    settings: Message,
    authority: "CertificateAuthority | None",
    progress: WriteProgress,
    supervisor: socket.socket,
) -> None:
    sys.unraisablehook = lambda error: None  # ssl would complain of each malformed server name
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda loop, context: _complain(context.get("exception")))
    loop.run_until_complete(_serve(settings, authority, progress, supervisor))


async def _serve(
    settings: Message,
    authority: "CertificateAuthority | None",
    progress: WriteProgress,
    supervisor: socket.socket,
) -> None:
    loop, state = asyncio.get_running_loop(), ProxyState(settings, authority, progress)
    sessions: set[asyncio.Task[None]] = set()

    def welcome(tcp: TcpStream) -> None:
        if len(sessions) >= MAX_CONNECTIONS:
            return tcp.close()
        task = loop.create_task(ProxySession(state, tcp).serve())
        sessions.add(task)
        task.add_done_callback(sessions.discard)

    line = socket.socket(fileno=settings["line"])
    # From Python 3.13 on `create_unix_server` looks at the path, which is closed to this user.
    servers = [await loop.create_server(state.daemon.protocol, sock=line)]
    for fd in settings["listeners"]:
        listener = socket.socket(fileno=fd)
        servers.append(
            await loop.create_server(
                lambda: TcpStream(welcome), sock=listener, backlog=MAX_CONNECTIONS
            )
        )
    supervisor.setblocking(False)
    await loop.sock_recv(supervisor, 1)
    if sessions:
        await asyncio.wait(sessions, timeout=_LAST_WAIT)
    for task in sessions:
        task.cancel()
    if sessions:
        await asyncio.wait(sessions, timeout=_LAST_WAIT)
    state.daemon.flush()
    state.last_words()


def _complain(error: BaseException | None) -> None:
    """Without the error's text, which may quote a secret."""
    if error and not isinstance(error, OSError):
        places = [f"{f.f_code.co_name}:{no}" for f, no in traceback.walk_tb(error.__traceback__)]
        text = f"the egress proxy dropped a connection: {type(error).__name__} in {places[-3:]}"
        os.write(2, f"agentwatch: {text}\n".encode())
