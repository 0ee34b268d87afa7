"""The supervisor's side of the run's egress proxy. It is imported only for a run that has one.

The supervisor starts the proxy, so that its certificate authority outlives a daemon.
"""

import contextlib
import os
import socket
import subprocess

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import credentials
from agentwatch.sandbox.caller import own_command
from agentwatch.sandbox.company_proxy import CompanyProxies
from agentwatch.sandbox.mounts import trust
from agentwatch.sandbox.plan import Plan

_TCP_SAVE_SYN = 27
_BACKLOG = 4096
_EXIT_WAIT = 5.0  # seconds
_FOR_LOOKUPS = ("LOCALDOMAIN", "RES_OPTIONS")


class ProxyLink:
    def __init__(self, plan: Plan, run: wire.Message) -> None:
        self._plan, self._intercepts = plan, bool(run["proxy"]["origins"])
        self._channel, its_end = socket.socketpair()
        with its_end, contextlib.ExitStack() as given:
            line = given.enter_context(socket.socket(socket.AF_UNIX))
            wire.at_path(line.bind, path := plan.layout.proxy_socket(run["run"]))
            os.chmod(path, 0o600)
            line.listen()
            listeners = [given.enter_context(_listener("127.0.0.1", socket.AF_INET))]
            with contextlib.suppress(OSError):  # without IPv6 its connections are refused
                listeners.append(given.enter_context(_listener("::1", socket.AF_INET6)))
            self._ports = [each.getsockname()[1] for each in listeners]
            fds = [each.fileno() for each in (line, *listeners)]
            self._process = subprocess.Popen(
                [*own_command(), "--proxy"],
                stdin=its_end.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=fds,
                cwd="/",
                env={
                    name: plan.environment[name] for name in _FOR_LOOKUPS & plan.environment.keys()
                },
                start_new_session=True,
            )
        with credentials.borrowed(plan.caller):
            roots = trust.all_roots(plan.environment)
        settings = {"run": run["run"], "intercepts": self._intercepts, "roots": roots}
        settings |= {"variables": plan.proxy_variables(), "line": fds[0], "listeners": fds[1:]}
        settings["pins"] = plan.layout.pins
        with contextlib.suppress(ConnectionError):
            wire.send(self._channel, settings)

    def for_the_run(self) -> wire.Message:
        """The authority that it is to trust, and its variables."""
        company = CompanyProxies(self._plan.proxy_variables())
        variables = dict.fromkeys(company.by_variable, f"http://127.0.0.1:{self._ports[0]}")
        if not self._intercepts:
            return {"proxy_variables": variables}
        try:
            authority = wire.receive(self._channel)["authority"]
        except ConnectionError:
            raise AgentwatchError("the run's egress proxy ended as it started") from None
        variables |= trust.variables(self._plan.environment)
        return {"proxy_variables": variables, "authority": authority}

    def for_the_daemon(self) -> wire.Message:
        return {"pid": self._process.pid, "ports": self._ports}

    def leave(self) -> None:
        """For a child of the supervisor."""
        self._channel.close()

    def dismiss(self) -> bool:
        """Waits for its last records. False if it had ended before."""
        was_alive = self._process.poll() is None
        with self._channel, contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
            self._channel.settimeout(_EXIT_WAIT)
            while self._channel.recv(4096):
                pass
        self._process.kill()
        self._process.wait()
        return was_alive


def _listener(address: str, family: int) -> socket.socket:
    listener = socket.create_server((address, 0), family=family, backlog=_BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, _TCP_SAVE_SYN, 1)  # the kernel knows a client by that
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # An urgent byte must not leave the stream, or the proxy and the kernel would count differently.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
    return listener
