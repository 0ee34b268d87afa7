import asyncio
import socket

import pytest

from agentwatch.bridges.mcp import tool_calls
from agentwatch.core import wire
from agentwatch.core.client import Client
from agentwatch.core.errors import Blocked


def test_an_oversized_call_is_blocked_with_its_size(tmp_path, monkeypatch):
    path = str(tmp_path / "s")
    monkeypatch.setattr(tool_calls, "Client", lambda: Client(path))
    request = {"id": 1, "params": {"name": "t", "arguments": {"a": "x" * wire.MAX_MESSAGE}}}
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        told = []
        monkeypatch.setattr(Client, "deliver", lambda self, message: told.append(message))
        with pytest.raises(Blocked, match=r"it takes \d+ bytes, and the limit is 4194304"):
            asyncio.run(tool_calls.RelayedCalls(None).begin(request, 2, None, asyncio.Event()))
    assert [(message["op"], message["tool"]) for message in told] == [("refused", "t")]
