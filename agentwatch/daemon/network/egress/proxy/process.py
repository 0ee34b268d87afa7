"""The proxy's process. The supervisor starts it as root, which it gives up before any client."""

import os
import resource
import signal
import socket
from typing import NoReturn

from agentwatch.core import wire
from agentwatch.core.linux import credentials, syscalls
from agentwatch.kernel.egress.progress import WriteProgress

NOBODY = 65534


def main() -> NoReturn:
    """Descriptor 0 leads to the supervisor. The proxy ends when that is closed."""
    syscalls.prctl(syscalls.PR_SET_DUMPABLE, 0)
    syscalls.prctl(syscalls.PR_SET_NAME, b"aw-proxy")
    supervisor = socket.socket(fileno=0)
    settings, authority = wire.receive(supervisor), None
    if settings["intercepts"]:
        from agentwatch.daemon.network.egress.proxy.authority import CertificateAuthority

        authority = CertificateAuthority(settings["run"])
        wire.send(supervisor, {"authority": authority.pem.decode()})
    # The run starts meanwhile. All is imported now, as the installation may be root's alone.
    from agentwatch.daemon.network.egress.proxy import server

    server.warm_up(authority)
    progress = WriteProgress(settings["pins"])
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    credentials.become(credentials.Credentials(NOBODY, NOBODY, []))
    credentials.renounce()
    # After the change of user, which resets these.
    syscalls.prctl(syscalls.PR_SET_DUMPABLE, 0)
    syscalls.prctl(syscalls.PR_SET_PDEATHSIG, signal.SIGKILL)
    server.serve(settings, authority, progress, supervisor)
    os._exit(0)
