"""Starts the gateway, and stops it in good order."""

import asyncio
import dataclasses
import ipaddress
import logging
import os
import signal
import socket

from aiohttp import web
from aiohttp.http import HttpProcessingError

from agentwatch.bridges.gateway.gatekeeper import Gatekeeper
from agentwatch.bridges.gateway.ledger import Ledger
from agentwatch.bridges.gateway.proxy import Proxy, ProxySettings
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux import credentials
from agentwatch.policy.binding.bind import bind
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.compile.compiler import compile_policy
from agentwatch.policy.language.load import load
from agentwatch.sandbox.agent_view import AgentView
from agentwatch.sandbox.caller import Caller

log = logging.getLogger(__name__)


def serve(
    layout: Layout,
    caller: Caller,
    settings: ProxySettings,
    address: tuple[str, int],
    files: dict[str | None, str],
) -> None:
    """Until SIGINT, SIGTERM or SIGHUP."""
    machine = Machine.here(state_dir=layout.root)
    machine = dataclasses.replace(machine, home=caller.environment.get("HOME", machine.home))
    with credentials.borrowed(caller.credentials):
        documents = {crew: load(file, machine.cwd) for crew, file in files.items()}
        policies = {crew: compile_policy(bind(doc, machine)) for crew, doc in documents.items()}
    ledger = Ledger(layout, {document.sha256: document.text for document in documents.values()})
    view = AgentView(os.getpid(), *caller.credentials)  # never root's rights for a model's path
    gatekeepers = {crew: Gatekeeper(policy, ledger, view) for crew, policy in policies.items()}
    # Its report of a malformed request quotes the request, which may hold a key.
    logging.getLogger("aiohttp.server").addFilter(_not_about_a_bad_request)
    with _listener(address) as listener:
        try:
            ledger.open()
            asyncio.run(_serve(Proxy(settings, gatekeepers).runner(), listener))
        finally:
            ledger.close()


def _not_about_a_bad_request(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _listener(address: tuple[str, int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise AgentwatchError(
            f"cannot listen on {address[0]} port {address[1]}: {cause}; choose another --listen"
        ) from None


async def _serve(runner: web.AppRunner, listener: socket.socket) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await runner.setup()
    try:
        site = web.SockSite(runner, listener)
        await site.start()
        log.warning("listening on %s", site.name)
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            log.warning("this is not loopback: anyone who can reach it may use it, without TLS")
        await stop.wait()
    finally:
        await runner.cleanup()
