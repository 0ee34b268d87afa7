"""Each line of input is a tool's name, or null, and Python to run in a call of it."""

import contextlib
import http.client
import json
import os
import socket
import ssl
import subprocess
import sys

import agentwatch

TOKEN = os.environ.get("TOKEN", "")
BEARER = {"Authorization": "Bearer " + TOKEN}
CONTEXT = ssl.create_default_context()


def sh(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=100)
    return done.stdout + done.stderr


def https(host):
    return http.client.HTTPSConnection(host, context=CONTEXT, timeout=30)


def ask(connection, method="GET", path="/", headers=BEARER, body=None):
    connection.request(method, path, body, headers)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def tls(address, name):
    return CONTEXT.wrap_socket(socket.create_connection((address, 443), 30), server_hostname=name)


def raw(sock, data):
    """The status of the reply, and the reply."""
    sock.sendall(data.encode("latin-1"))
    reply = http.client.HTTPResponse(sock)
    reply.begin()
    return reply.status, reply.read().decode()


for line in sys.stdin:
    tool, source = json.loads(line)
    statements, _, last = source.strip().rpartition("\n")
    try:
        with agentwatch.tool_call(tool, {}) if tool else contextlib.nullcontext():
            exec(statements)
            result = eval(last)
    except Exception as error:
        result = f"{type(error).__name__}: {error}"
    print(json.dumps(result), flush=True)
