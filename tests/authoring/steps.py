"""An agent that does what a JSON file says. It is copied out and run as a script."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import agentwatch


def use(path, mode):
    with open(path, mode):
        pass


def connect(host, port):
    with socket.socket() as sock:
        sock.connect((host, port))


def listen(host, port):
    with socket.socket() as sock:
        sock.bind((host, port))
        sock.listen()


def serve(abstract):
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("\0" + abstract)
        server.listen()
        client.connect("\0" + abstract)


def call(tool, role, args, call_id, steps):
    with agentwatch.tool_call(tool, args, role=role, call_id=call_id):
        perform(steps)


ACTIONS = {
    "call": call,
    "read": lambda path: use(path, "rb"),
    "write": lambda path: use(path, "ab"),
    "list": os.listdir,
    "mkdir": os.mkdir,
    "delete": os.unlink,
    "rename": os.rename,
    "chmod": lambda path: os.chmod(path, 0o644),
    "run": lambda *argv: subprocess.run(argv, stdout=subprocess.DEVNULL),
    "connect": connect,
    "listen": listen,
    "serve": serve,
    "terminal": os.openpty,
}


def perform(steps):
    for name, *operands in steps:
        with contextlib.suppress(OSError, agentwatch.Blocked):
            ACTIONS[name](*operands)


if __name__ == "__main__":
    perform(json.load(sys.stdin))
