"""Streamable HTTP against a server that sends exactly what it is told to."""

import asyncio
import json
import socket

import pytest

from agentwatch.bridges.mcp import framing
from agentwatch.bridges.mcp.links import http_link
from tests.bridges.mcp.clients import MODERN
from tests.support import upstream as up

SSE = "text/event-stream"
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with up.Upstream() as server:
        yield server


def talk(url, conversation):
    """Runs `conversation(link, queue of the server's own messages)`."""

    async def main():
        heard = asyncio.Queue()
        link = http_link.HttpLink(http_link.parse_url(url), {"X-Key": "k"}, heard.put_nowait)
        await link.start()
        try:
            return await asyncio.wait_for(conversation(link, heard), 60)
        finally:
            await link.stop()

    return asyncio.run(main())


def request(method="ping", number=1, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def result(number=1, **fields):
    return {"jsonrpc": "2.0", "id": number, "result": fields}


def event(message, **fields):
    return "".join(f"{k}: {v}\n" for k, v in fields.items()).encode() + up.sse(message)


def in_sessions(server, script):
    """A server of before 2026-07-28. Empty the list to end its session."""
    live, made = [], []

    def answer(asked):
        if asked.body and asked.json["method"] == "initialize":
            made.append(f"s{len(made)}")
            live[:] = made[-1:]
            reply = up.whole(result(asked.json["id"], protocolVersion="2025-06-18"))
            reply.headers["Mcp-Session-Id"] = live[0]
            return reply
        if asked.headers.get("Mcp-Session-Id") not in live:
            return up.Reply([b"gone"], status=404)
        if asked.method == "DELETE" or (asked.body and "id" not in asked.json):
            return up.Reply([b" "], status=202)
        return script(asked)

    server.script = answer
    return live


def greet(link):
    link.request(request("initialize", 0, clientInfo="me"))
    link.tell(INITIALIZED)


def test_a_session_is_kept_renewed_and_ended(server):
    live = in_sessions(
        server,
        lambda asked: (
            up.whole(result(asked.json["id"])) if asked.body else up.Reply([b" "], status=405)
        ),
    )

    async def conversation(link, _):
        greet(link)
        assert await link.request(request()) == result()
        live.clear()
        both = [link.request(request(number=number)) for number in (2, 3)]
        assert await asyncio.gather(*both) == [result(2), result(3)]

    talk(server.url, conversation)
    posts = [each for each in server.requests if each.method == "POST"]
    assert [each.json["method"] for each in posts[:3]] == [
        "initialize",
        INITIALIZED["method"],
        "ping",
    ]
    hellos = [each for each in posts if each.json["method"] == "initialize"]
    assert [each.json["params"] for each in hellos] == [{"clientInfo": "me"}] * 2
    assert not any("Mcp-Session-Id" in each.headers for each in hellos)
    assert posts[-1].headers["MCP-Protocol-Version"] == "2025-06-18"
    (ending,) = (each for each in server.requests if each.method == "DELETE")
    assert (ending.headers["Mcp-Session-Id"], ending.headers["X-Key"]) == ("s1", "k")


def test_streams_are_resumed_where_they_broke_off(server):
    streams = {
        None: [event("", id="own1", retry=1)],
        "own1": [event(CHANGED, id="own2")],
        "call1": [event(result())],
    }

    def script(asked):
        if asked.method == "POST":
            return up.Reply(
                [event("", id="call1", retry=1), b"id: cut\ndata: {"], SSE, dropped=True
            )
        chunks = streams.get(asked.headers.get("Last-Event-ID"))
        return up.Reply(chunks, SSE) if chunks else up.Reply([b" "], status=405)

    async def conversation(link, heard):
        greet(link)
        return await link.request(request()), await heard.get()

    in_sessions(server, script)
    assert talk(server.url, conversation) == (result(), CHANGED)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (up.Reply([b"<html>"], "text/html"), "answered 200, and a message is not valid JSON"),
        (up.Reply([b"{}"], status=401), "401 Unauthorized; give it a token with --header"),
        (up.Reply([b"no"], status=404), "often ends in /mcp"),
        (up.Reply([b"no"], status=503), "503 Service Unavailable"),
        (up.Reply([b" "], status=202), "answered 202"),
        (up.Reply([b'{"jsonrpc"'], dropped=True), "broke off"),
        (up.Reply([]), "broke off"),
        (up.Reply([event(CHANGED)], SSE), "ended its stream without a reply"),
        (up.Reply([b'data: {"id": 1, "result": NaN}\n\n'], SSE), "not finite"),
        (up.Reply([b'{"id": 1, "result": NaN}']), "not finite"),
        (up.Reply([b"data: ", b"x" * 200_000], SSE), "over the limit"),
        (up.Reply([b"x" * 200_000]), "over the limit"),
        (up.Reply([b'{"id": null, "error": {"code": -1, "message": "own"}}'], status=400), "own"),
    ],
)
def test_each_fault_is_an_error_for_that_request(server, monkeypatch, reply, cause):
    monkeypatch.setattr(framing, "MAX_MESSAGE", 100_000)

    async def conversation(link, _):
        server.answer(reply)
        failed = await link.request(request())
        server.answer(up.whole(result(2)))
        return failed, await link.request(request(number=2))

    failed, after = talk(server.url + "?key=hunter2", conversation)
    assert failed["id"] == 1 and cause in failed["error"]["message"] and after == result(2)
    assert "hunter2" not in json.dumps(failed)


def test_a_server_that_is_down_or_sends_the_key_elsewhere(server):
    async def conversation(link, _):
        return (await link.request(request()))["error"]["message"]

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot reach" in talk(f"http://127.0.0.1:{closed.getsockname()[1]}", conversation)
    with up.Upstream() as other:
        server.answer(up.Reply([b" "], status=307, headers={"Location": other.url}))
        assert "mend --url" in talk(server.url, conversation) and not other.requests


def test_without_a_session_a_request_is_cancelled_by_hanging_up(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")

    async def conversation(link, _):
        link.request(request(_meta=MODERN))
        with (await asyncio.to_thread(listener.accept))[0] as peer:
            await asyncio.to_thread(peer.recv, 1)
            link.tell({"method": "notifications/cancelled", "params": {"requestId": 1}})
            while await asyncio.to_thread(peer.recv, 4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        talk(f"http://127.0.0.1:{listener.getsockname()[1]}", conversation)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):  # no notification followed
            listener.accept()


def test_arguments_are_mirrored_and_a_tool_with_a_bad_mark_is_left_out(server):
    def tool(name, kind):
        schema = {"properties": {"a": {"type": kind, "x-mcp-header": "A"}}}
        return {"name": name, "inputSchema": schema}

    tools = [tool("good", "boolean"), tool("bad", "number")]
    server.script = lambda asked: up.whole(result(asked.json["id"], tools=tools))

    async def conversation(link, _):
        listed = await link.request(request("tools/list", _meta=MODERN))
        await link.request(
            request("tools/call", 2, name="good", arguments={"a": True}, _meta=MODERN)
        )
        await link.request(request("tasks/get", 3, taskId="t", _meta=MODERN))
        return listed

    assert talk(server.url, conversation)["result"]["tools"] == tools[:1]
    _, call, poll = (
        {k: v for k, v in r.headers.items() if k.startswith("Mcp-")} for r in server.requests
    )
    assert call == {"Mcp-Method": "tools/call", "Mcp-Name": "good", "Mcp-Param-A": "true"}
    assert poll == {"Mcp-Method": "tasks/get", "Mcp-Name": "t"}
