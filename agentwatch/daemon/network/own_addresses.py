"""The addresses of a network namespace, followed as they change."""

import contextlib
import ctypes
import logging
import os
import select
import socket
import threading
from collections.abc import Callable

from agentwatch.sandbox import namespaces

_RTMGRP_IPV4_IFADDR, _RTMGRP_IPV6_IFADDR = 0x10, 0x100
_ADDRESS_IN_SOCKADDR: dict[int, tuple[int, int]] = {  # offset and size
    socket.AF_INET: (4, 4),
    socket.AF_INET6: (8, 16),
}
_RETRY_PAUSE = 1.0

log = logging.getLogger(__name__)


class AddressWatcher:
    """Reports once before it returns, then from its own thread. `netns_fd` remains the caller's."""

    def __init__(self, netns_fd: int, on_change: Callable[[set[str]], None]) -> None:
        self._on_change = on_change
        with contextlib.ExitStack() as undo:
            # Subscribe first, so that no change falls between the list and the notices.
            self._notices = undo.enter_context(namespaces.in_network(netns_fd, _subscribe))
            self._known = namespaces.in_network(netns_fd, _addresses_from_libc)
            on_change(set(self._known))
            self._netns = os.dup(netns_fd)
            undo.callback(os.close, self._netns)
            self._wake = os.eventfd(0)
            undo.callback(os.close, self._wake)
            self._resources = undo.pop_all()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="addresses", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            os.eventfd_write(self._wake, 1)
            self._thread.join()
            self._resources.close()

    def _watch(self) -> None:
        poller = select.poll()
        poller.register(self._notices, select.POLLIN)
        poller.register(self._wake, select.POLLIN)
        while poller.poll() and not self._closed.is_set():
            # Notices can overflow (ENOBUFS), so they only say that it is time to list again.
            with contextlib.suppress(OSError):
                while self._notices.recv(1):
                    pass
            while not self._refresh() and not self._closed.wait(_RETRY_PAUSE):
                pass

    def _refresh(self) -> bool:
        try:
            addresses = namespaces.in_network(self._netns, _addresses)
            if addresses != self._known:
                self._on_change(set(addresses))
                self._known = addresses
        except Exception:
            log.exception("could not follow the machine's addresses; trying again")
            return False
        return True


def _subscribe() -> socket.socket:
    sock = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    sock.bind((0, _RTMGRP_IPV4_IFADDR | _RTMGRP_IPV6_IFADDR))
    sock.setblocking(False)
    return sock


def _addresses() -> set[str]:
    from pyroute2 import IPRoute

    with IPRoute(groups=0) as route:
        # On a point-to-point link IFA_ADDRESS is the peer's.
        return {m.get_attr("IFA_LOCAL") or m.get_attr("IFA_ADDRESS") for m in route.get_addr()}


class _Interface(ctypes.Structure):
    """The start of `struct ifaddrs`."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
    )


def _addresses_from_libc() -> set[str]:
    """For the first list. pyroute2 is slow and large to import, and most runs see no change."""
    libc = ctypes.CDLL(None, use_errno=True)
    head = ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(head)) != 0:
        raise OSError(ctypes.get_errno(), "cannot list the machine's addresses")
    found = set()
    entry = head.value
    while entry:
        interface = _Interface.from_address(entry)
        family = ctypes.c_ushort.from_address(interface.address).value if interface.address else 0
        if family in _ADDRESS_IN_SOCKADDR:
            offset, size = _ADDRESS_IN_SOCKADDR[family]
            found.add(socket.inet_ntop(family, ctypes.string_at(interface.address + offset, size)))
        entry = interface.next
    libc.freeifaddrs(head)
    return found
