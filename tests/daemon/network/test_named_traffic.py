"""Counts of bytes and alerts go by the name that a call looked up."""

import pytest

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

POLICY = """
extends: [builtin:default]
alerts:
  stranger: {then: {send: [{target: "*.test", except: ["*.corp.test"]}]}}
"""
AGENT = """
import socket, sys, agentwatch
for size, host in enumerate(sys.argv[1:], 1):
    with agentwatch.tool_call("post", {}, call_id=host):
        socket.create_connection((host, 8080)).sendall(b"x" * size)
"""
NAMES = {"api.corp.test": "127.0.0.7", "paste.test": "127.0.0.8"}


def test_a_destination_has_its_name(aw, box):
    box.serve(NAMES)
    box.host.do(aw.python, POLICY, AGENT, *NAMES, "127.0.0.9", check=True)
    rows = aw.listing("destinations", "--run", "last")
    assert [(row["host"], row["address"], row["bytes_sent"]) for row in rows] == [
        ("api.corp.test", "127.0.0.7", 1),
        ("paste.test", "127.0.0.8", 2),
        (None, "127.0.0.9", 3),
    ]
    assert aw.listing("destinations", "--run", "last", "--host", "*.corp.test") == rows[:1]
    assert aw.alerts() == ["post: stranger: sent data to paste.test:8080"]
