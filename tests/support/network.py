"""A network of the test's own, with no way out, and a name server to put in it."""

import contextlib
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dns.message
import dns.rcode
import dns.rdatatype
import dns.zone
from pyroute2 import IPRoute

from agentwatch.core.linux import syscalls

NAME_SERVER = "127.0.0.53"


class Host:
    """A thread in fresh network and mount namespaces. What it opens or starts is in them too."""

    def __init__(self):
        self._thread = ThreadPoolExecutor(1)
        self._open = contextlib.ExitStack()
        self.netns = self.do(self._enter)
        self._open.callback(os.close, self.netns)
        self.route(lambda ip: ip.link("set", index=1, state="up"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.close()
        self._thread.shutdown()

    def do(self, action, *args, **kwargs):
        return self._thread.submit(action, *args, **kwargs).result()

    def route(self, change: Callable):
        def apply():
            with IPRoute() as ip:
                return change(ip)

        return self.do(apply)

    def address(self, command, address, interface="lo", **details):
        if ":" in address:
            details["flags"] = 0x02  # IFA_F_NODAD: usable at once
        self.route(
            lambda ip: ip.addr(
                command, index=socket.if_nametoindex(interface), address=address, **details
            )
        )

    def cable(self, other: "Host"):
        """Join two hosts. Each calls its end eth0."""
        peer = {"ifname": "eth0", "net_ns_fd": other.netns}
        self.route(lambda ip: ip.link("add", ifname="eth0", kind="veth", peer=peer))
        for host in (self, other):
            host.route(lambda ip: ip.link("set", index=socket.if_nametoindex("eth0"), state="up"))

    def replace(self, path: str, source: Path):
        self.do(syscalls.mount, str(source), path, None, syscalls.MS_BIND)

    def listen(self, address, port=0) -> socket.socket:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return self._open.enter_context(
            self.do(socket.create_server, (address, port), family=family)
        )

    def socket(self, *args) -> "socket.socket":
        sock = self._open.enter_context(self.do(socket.socket, *args))
        sock.settimeout(30)
        return sock

    @staticmethod
    def _enter():
        syscalls.unshare(syscalls.CLONE_NEWNET | syscalls.CLONE_NEWNS)
        syscalls.mount(None, "/", None, syscalls.MS_REC | syscalls.MS_SLAVE)
        return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


class NameServer:
    """Answers from a zone's text, as a recursive server would, and keeps every packet."""

    def __init__(self, zone: str):
        self.load(zone)
        self.packets: list[bytes] = []
        self.embellish = lambda reply: None

    def load(self, zone: str):
        self.zone = dns.zone.from_text(zone, ".", relativize=False, check_origin=False)

    @property
    def names(self) -> set[str]:
        questions = (dns.message.from_wire(packet).question[0] for packet in self.packets)
        return {question.name.to_text(omit_final_dot=True) for question in questions}

    def reply(self, packet: bytes, limit: int) -> bytes:
        self.packets.append(packet)
        query = dns.message.from_wire(packet)
        reply = dns.message.make_response(query, recursion_available=True)
        name, kind = query.question[0].name, query.question[0].rdtype
        while (alias := self.zone.get_rrset(name, "CNAME")) and alias not in reply.answer:
            reply.answer.append(alias)
            name = alias[0].target
        if records := self.zone.get_rrset(name, kind):
            reply.answer.append(records)
        elif self.zone.get_node(name) is None:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        self.embellish(reply)
        return reply.to_wire(max_size=limit, prefer_truncation=True)

    @contextlib.contextmanager
    def serving(
        self, host: Host, address: str = NAME_SERVER, protocols=("udp", "tcp")
    ) -> Iterator["NameServer"]:
        reply = self.reply

        class Datagram(socketserver.BaseRequestHandler):
            def handle(self):
                packet, sock = self.request
                sock.sendto(reply(packet, 1232), self.client_address)

        class Stream(socketserver.StreamRequestHandler):
            def handle(self):
                while size := int.from_bytes(self.rfile.read(2), "big"):
                    answer = reply(self.rfile.read(size), 65535)
                    self.wfile.write(len(answer).to_bytes(2, "big") + answer)

        class Datagrams(socketserver.ThreadingUDPServer):
            daemon_threads = True

        class Streams(socketserver.ThreadingTCPServer):
            request_queue_size = 512
            daemon_threads = True

        kinds = {"udp": (Datagrams, Datagram), "tcp": (Streams, Stream)}

        with contextlib.ExitStack() as stack:
            for kind, handler in map(kinds.get, protocols):
                server = stack.enter_context(host.do(kind, (address, 53), handler))
                threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
                stack.callback(server.shutdown)
            yield self
