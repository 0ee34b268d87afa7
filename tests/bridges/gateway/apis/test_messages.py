"""Anthropic's messages API, with no network."""

import json

import pytest
from yarl import URL

from agentwatch.bridges.gateway import proxy
from agentwatch.bridges.gateway.apis import routing
from agentwatch.bridges.gateway.apis.exchange import BadReply
from agentwatch.bridges.gateway.apis.routing import MESSAGES
from tests.bridges.gateway.apis.test_replies import BAD, GOOD, LONG, parsed, relay
from tests.support import upstream as up


def through(events):
    return relay(MESSAGES.stream({}), *map(up.sse, events))


def start(index, **block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def piece(index, text):
    delta = {"type": "input_json_delta", "partial_json": text}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def stop(index):
    return {"type": "content_block_stop", "index": index}


OPEN, *CLOSE = up.message_events({**up.message(), "stop_reason": "tool_use"})
WIPE = {"type": "tool_use", "id": "a", "name": "wipe", "input": {}}
LOOKUP = {**WIPE, "name": "lookup"}


def test_a_stream_without_calls_passes_byte_for_byte():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}}
    events = [*up.message_events(up.message(search, text="Hello there"))]
    events.insert(2, {"type": "ping"})
    assert through(events) == b"".join(map(up.sse, events))


def test_a_blocked_call_never_passes_however_it_is_split():
    raw = b"".join(map(up.sse, up.message_events(up.message(GOOD, BAD, LONG, text="Working."))))
    outs = {
        relay(MESSAGES.stream({}), *(raw[at : at + size] for at in range(0, len(raw), size)))
        for size in (1, 2, 7, 100, len(raw))
    }
    (out,) = outs
    assert not any(word in out for word in (b"call_bad", b"wipe", b"EVERYTHING", b"400"))
    starts = [e for e in parsed(out) if e["type"] == "content_block_start"]
    assert [(e["index"], e["content_block"].get("name")) for e in starts] == list(
        enumerate([None, None, "lookup", "export"])
    )


ODD_STREAMS = {
    "whole in the first event": [{**OPEN, "message": up.message(BAD)}],
    "no pieces": [OPEN, start(0, **WIPE), stop(0)],
    "cut short": [OPEN, start(0, **LOOKUP), piece(0, '{"wipe": 1}')],
    "broken JSON": [OPEN, start(0, **LOOKUP), piece(0, '{"wipe'), stop(0)],
    "a kind to come": [OPEN, start(0, **{**WIPE, "type": "future_tool_use"}), stop(0)],
    "one index twice": [OPEN, start(0, type="text", text=""), stop(0), start(0, **WIPE), stop(0)],
}


@pytest.mark.parametrize("events", ODD_STREAMS.values(), ids=ODD_STREAMS)
def test_odd_streams_hide_nothing(events):
    out = through([*events, *CLOSE])
    assert b"wipe" not in out and b"tool_use" not in out
    assert b"refused" in out and b"end_turn" in out


def test_no_piece_reaches_a_call_under_another_index():
    events = [OPEN, start(5, **LOOKUP), stop(5), piece(0, '{"wipe": 1}'), piece(-1, "wipe"), *CLOSE]
    out = through(events)
    assert b"wipe" not in out and {event.get("index") for event in parsed(out)} == {None, 0}


@pytest.mark.parametrize("event", [OPEN, {"type": "other", "content_block": WIPE}, up.message(BAD)])
def test_content_in_a_strange_place_is_refused(event):
    with pytest.raises(BadReply):
        through([OPEN, event, *CLOSE])


def test_a_result_that_is_still_running_ends_no_call():
    results = [{"type": "tool_result", "tool_use_id": "call_good", "content": "half"}] * 2
    results[0] = {**results[0], "status": "running"}
    history = [up.message(GOOD), {"role": "user", "content": results}]
    request = {"system": [{"type": "text", "text": "You are Support."}], "messages": history}
    prompt = MESSAGES.prompt(json.loads(json.dumps(request)))
    assert prompt.system == ["You are Support."]
    assert prompt.results == [("", "lookup", "half", True), ("call_good", "lookup", "half", True)]


def test_which_paths_are_gated():
    for path in ("/v1/messages", "/anthropic/v1//Messages/", "/v1/%6dessages;x", "/messages.json"):
        assert routing.find("POST", path) is MESSAGES
    for path in ("/v1/messages/count_tokens", "/v1/messages/batches", "/v1/threads/t/messages"):
        assert routing.find("POST", path) is None


@pytest.mark.parametrize("base", ["", "/v1", "/anthropic", "/anthropic/v1/"])
def test_the_upstream_may_be_given_with_or_without_its_version(base):
    target = proxy.target(URL(f"http://up.test{base}"), URL("/v1/messages"), versioned=True)
    assert target.path == base.rstrip("/").removesuffix("/v1") + "/v1/messages"
