"""A server on loopback that counts the bytes that it gets and gives."""

import contextlib
import socket
import threading


class Listener:
    """On TCP it answers each HTTP request with `reply`. On UDP it answers each datagram."""

    def __init__(self, host="127.0.0.1", kind=socket.SOCK_STREAM, reply=b"ok"):
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
        self._socket.bind((host, 0))
        self.host, self.port, self._reply = host, self._socket.getsockname()[1], reply
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        self.got, self.gave, self.connections, self.open = b"", 0, 0, 0
        self._lock = threading.Lock()
        if kind == socket.SOCK_STREAM:
            self._socket.listen()
        serve = self._accept if kind == socket.SOCK_STREAM else self._datagrams
        threading.Thread(target=serve, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _datagrams(self):
        with contextlib.suppress(OSError, TypeError):  # closed
            while True:
                data, peer = self._socket.recvfrom(1 << 16)
                self.got += data
                self.gave += self._socket.sendto(self._reply, peer)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                peer, _ = self._socket.accept()
                with self._lock:
                    self.connections += 1
                    self.open += 1
                threading.Thread(target=self._converse, args=(peer,), daemon=True).start()

    def _converse(self, peer):
        with peer, peer.makefile("rb") as stream, contextlib.suppress(OSError):
            length = 0
            while line := self._count(stream.readline(1 << 16)):
                if line.lower().startswith(b"content-length:"):
                    length = int(line.partition(b":")[2])
                elif line == b"\r\n":
                    self._count(stream.read(length))
                    head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(self._reply)
                    peer.sendall(head + self._reply)
                    self.gave, length = self.gave + len(head + self._reply), 0
        with self._lock:
            self.open -= 1

    def _count(self, data):
        with self._lock:
            self.got += data
        return data
