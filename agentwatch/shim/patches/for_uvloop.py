"""`uvloop`: the same as for asyncio, with which it shares no code."""

import asyncio
import contextvars
import functools
import ipaddress
import socket
from collections.abc import Callable
from typing import Any

from agentwatch.shim.context import active, current, tag, this_thread
from agentwatch.shim.environment import without
from agentwatch.shim.patches import for_asyncio


def patch(uvloop: Any) -> None:
    loop = uvloop.Loop
    if isinstance(asyncio._get_running_loop(), loop):
        return  # too late: it has steps queued that nothing would tag
    # Tasks and futures schedule their steps by calling these methods by name.
    for name in ("call_soon", "call_soon_threadsafe"):
        _patch_scheduler(loop, name, callback_at=0)
    _patch_scheduler(loop, "call_later", callback_at=1)  # call_at goes through it
    for name in ("subprocess_exec", "subprocess_shell"):
        _patch_subprocess(loop, name)
    _patch_resolver(loop)
    for_asyncio.restore_after_eager_start(loop)
    for_asyncio.followed.append(loop)


def _patch_scheduler(loop: Any, name: str, callback_at: int) -> None:
    schedule = getattr(loop, name)

    def schedule_for_call(self: Any, *args: Any, context: Any = None, **named: Any) -> Any:
        args += tuple(named.pop(key) for key in ("delay", "callback") if key in named)
        context = contextvars.copy_context() if context is None else context
        when, callback = args[:callback_at], args[callback_at:]
        # The callback's context is entered by `_step`, on whichever thread it chooses.
        outer = contextvars.Context()
        return schedule(self, *when, _step, self, context, *callback, context=outer, **named)

    setattr(loop, name, schedule_for_call)


def _step(loop: Any, context: Any, callback: Callable[..., object], *args: Any) -> None:
    before = this_thread.tagged
    try:
        for_asyncio.step(context.get(current), loop, context.run, callback, *args)
    finally:
        tag(before)


def _patch_subprocess(loop: Any, name: str) -> None:
    """libuv forks, so the hook in `for_os` does the rest; it cannot see an explicit `env`."""
    spawn = getattr(loop, name)

    async def spawn_for_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        call = active()
        if call is not None and kwargs.get("env") is not None:
            kwargs["env"] = without(call.drop_env, kwargs["env"])
        return await spawn(self, *args, **kwargs)

    setattr(loop, name, spawn_for_call)


def _patch_resolver(loop: Any) -> None:
    """libuv resolves names on threads that all calls share. Use the loop's executor instead."""
    create_connection, sock_connect = loop.create_connection, loop.sock_connect

    async def getaddrinfo(self: Any, host: Any, port: Any, **hints: int) -> Any:
        return await self.run_in_executor(
            None, functools.partial(socket.getaddrinfo, host, port, **hints)
        )

    async def connect_by_address(
        self: Any, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        if not _is_name(host):
            return await create_connection(self, protocol_factory, host, port, **options)
        if options.get("ssl") and options.get("server_hostname") is None:
            options["server_hostname"] = host
        hints = {key: options[key] for key in ("family", "proto", "flags") if key in options}
        *others, last = await getaddrinfo(self, host, port, type=socket.SOCK_STREAM, **hints)
        for other in others:
            try:
                return await create_connection(self, protocol_factory, *other[4][:2], **options)
            except OSError:
                continue
        return await create_connection(self, protocol_factory, *last[4][:2], **options)

    async def sock_connect_by_address(self: Any, sock: socket.socket, address: Any) -> Any:
        if sock.family in (socket.AF_INET, socket.AF_INET6) and _is_name(address[0]):
            found = await getaddrinfo(self, *address[:2], family=sock.family, type=sock.type)
            address = found[0][4]
        return await sock_connect(self, sock, address)

    loop.getaddrinfo = getaddrinfo
    loop.create_connection = connect_by_address
    loop.sock_connect = sock_connect_by_address


def _is_name(host: str | bytes | None) -> bool:
    if not host:
        return False
    try:
        ipaddress.ip_address(host.decode("ascii") if isinstance(host, bytes) else host)
    except ValueError:
        return True
    return False
