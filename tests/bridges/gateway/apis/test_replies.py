"""Finding and removing tool calls in replies, with no network."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentwatch.bridges import sse
from agentwatch.bridges.gateway import roles
from agentwatch.bridges.gateway.apis.exchange import BadReply, Ruling, ToolCall
from agentwatch.bridges.gateway.apis.routing import CHAT, RESPONSES
from tests.support import upstream as up

GOOD = ("call_good", "lookup", {"q": "héllo\u2028"})
BAD = ("call_bad", "wipe", {"target": "EVERYTHING"})
LONG = ("call_long", "export", {"days": 400})


def rule(call):
    if call.problem or call.tool == "wipe":
        return Ruling(refusal="refused")
    return Ruling(args={"days": 90}) if call.tool == "export" else Ruling()


def relay(stream, *chunks):
    parser, out = sse.Parser(), b""
    for event in [event for chunk in chunks for event in parser.feed(chunk)] + parser.close():
        out += b"" if stream.ended else stream.feed(event)
    assert stream.whole()
    return out + stream.release([rule(call) for call in stream.calls()])


def whole(api, body, request=None):
    reply = api.whole(request or {}, json.dumps(body).encode())
    return json.loads(reply.release([rule(call) for call in reply.calls()]))


def parsed(raw):
    return [json.loads(e.data) for e in sse.Parser().feed(raw) if e.data not in (b"", b"[DONE]")]


def chat_calls(raw):
    deltas = [choice["delta"] for event in parsed(raw) for choice in event["choices"]]
    return [
        (part["index"], part["function"]["name"], json.loads(part["function"]["arguments"]))
        for delta in deltas
        for part in delta.get("tool_calls", ())
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    calls=st.permutations([GOOD, BAD, LONG]),
    size=st.integers(1, 40),
    cuts=st.lists(st.floats(0, 1), max_size=40),
    newline=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    api=st.sampled_from([CHAT, RESPONSES]),
)
def test_a_blocked_call_never_passes_however_it_is_split(calls, size, cuts, newline, api):
    if api is CHAT:
        events = up.chat_events(*calls, text="Working.", size=size)
    else:
        events = up.response_events(up.response(*calls, text="Working."), size)
    raw = b"".join(map(up.sse, events)).replace(b"\n", newline)
    edges = [0, *sorted(int(cut * len(raw)) for cut in cuts), len(raw)]
    out = relay(api.stream({}), *(raw[start:end] for start, end in pairwise(edges)))

    assert not any(word in out for word in (b"call_bad", b"wipe", b"EVERYTHING", b"400"))
    expected = [(t, {"days": 90} if t == "export" else a) for _, t, a in calls if t != "wipe"]
    if api is CHAT:
        assert chat_calls(out) == [(n, *call) for n, call in enumerate(expected)]
        return
    events = parsed(out)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert done == events[-1]["response"]["output"]
    assert [(i["name"], json.loads(i["arguments"])) for i in done if "name" in i] == expected
    pieces = [e["delta"] for e in events if e["type"] == "response.function_call_arguments.delta"]
    assert list(map(json.loads, pieces)) == [args for _, args in expected]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_stream_without_calls_passes_byte_for_byte(newline):
    for api, events in [
        (CHAT, up.chat_events(text="Hello there")),
        (RESPONSES, up.response_events(up.response(text="Hello there"))),
    ]:
        raw = (b": ping\n\n" + b"".join(map(up.sse, events))).replace(b"\n", newline)
        assert relay(api.stream({}), raw) == raw


def piece(**part):
    return up.chunk({"tool_calls": [part]})


FINISH = up.chunk({}, "tool_calls")
ODD_STREAMS = {
    "name in pieces": [
        piece(index=0, id="a", function={"name": "wi"}),
        piece(index=0, function={"name": "pe", "arguments": "{}"}),
        FINISH,
    ],
    "name repeated": [piece(index=0, function={"name": "wipe", "arguments": a}) for a in "{}"],
    "no index": [piece(id="a", function={"name": "wipe", "arguments": "{}"}), FINISH],
    "after the finish": [up.chunk({}, "stop"), piece(index=0, function={"name": "wipe"})],
    "with the finish": [up.chunk({"tool_calls": [{"function": {"name": "wipe"}}]}, "tool_calls")],
    "older form": [up.chunk({"function_call": {"name": "wipe"}}), up.chunk({}, "function_call")],
    "custom tool": [piece(index=0, custom={"name": "wipe", "input": "all"}), FINISH],
    "second choice": [up.chunk({"tool_calls": [{"function": {"name": "wipe"}}]}, index=1)],
    "cut short": [piece(index=0, function={"name": "lookup", "arguments": '{"wipe'}), FINISH],
}


@pytest.mark.parametrize("events", ODD_STREAMS.values(), ids=ODD_STREAMS)
def test_odd_chat_streams_hide_nothing(events):
    out = relay(CHAT.stream({}), *map(up.sse, [*events, "[DONE]"]))
    assert b"wipe" not in out and b"_call" not in out
    assert b"refused" in out and out.endswith(b"data: [DONE]\n\n")


def test_calls_that_share_an_index_or_interleave_are_told_apart():
    events = [
        piece(index=0, id="a", function={"name": "lookup", "arguments": '{"q"'}),
        piece(index=1, id="b", function={"name": "wipe", "arguments": "{}"}),
        piece(index=0, function={"arguments": ": 1}"}),
        piece(index=0, id="c", function={"name": "export", "arguments": '{"days": 400}'}),
        FINISH,
    ]
    out = relay(CHAT.stream({}), *map(up.sse, events))
    assert chat_calls(out) == [(0, "lookup", {"q": 1}), (1, "export", {"days": 90})]
    assert parsed(out)[-1]["choices"][0]["finish_reason"] == "tool_calls"


def test_a_call_that_is_only_in_the_last_event_or_differs_there_is_judged():
    for streamed in (up.response(), up.response(("call_bad", "lookup", {}))):
        events = up.response_events(streamed)
        events[-1]["response"] = up.response(BAD)
        out = relay(RESPONSES.stream({}), *map(up.sse, events))
        assert b"wipe" not in out and b"lookup" not in out and b"refused" in out


def test_calls_are_judged_when_the_last_event_does_not_repeat_them():
    events = up.response_events(up.response(BAD, GOOD))
    events[-1]["response"] = up.response()
    out = relay(RESPONSES.stream({}), *map(up.sse, events))
    assert b"wipe" not in out and b"call_good" in out


def test_whole_replies():
    message = whole(CHAT, up.chat(BAD, LONG, text="Sure."))["choices"][0]["message"]
    assert message["content"] == "Sure.\n\nrefused"
    assert [call["function"]["arguments"] for call in message["tool_calls"]] == ['{"days":90}']
    assert whole(CHAT, up.chat(BAD))["choices"] == up.chat(text="refused")["choices"]
    refusal, clamped = whole(RESPONSES, up.response(BAD, LONG))["output"]
    assert (refusal["content"][0]["text"], clamped["arguments"]) == ("refused", '{"days":90}')


def test_built_in_tools_that_the_client_runs_are_calls():
    output = [
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}},
        {"type": "apply_patch_call", "call_id": "b", "operation": {"path": "x"}},
        {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "select 1"},
        {"type": "mcp_approval_request", "id": "d", "name": "pay", "arguments": '{"n": 1}'},
        {"type": "future_call", "call_id": "e", "what": 1},
        {"type": "web_search_call", "id": "f", "action": {"query": "run by the provider"}},
    ]
    assert RESPONSES.whole({}, json.dumps({"output": output}).encode()).calls() == [
        ToolCall("a", "shell", {"commands": ["ls"]}),
        ToolCall("b", "apply_patch", {"path": "x"}),
        ToolCall("c", "sql", {"input": "select 1"}),
        ToolCall("d", "pay", {"n": 1}),
        ToolCall("e", "future", {"what": 1}),
        ToolCall("f", "web_search", {"query": "run by the provider"}, hosted=True),
    ]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ('{"a": 1, "a": 2}', "repeats a key"),
        ('{"a": NaN}', "not finite"),
        ('{"a": 1e999}', "not finite"),
        ("[1]", "not a JSON object"),
        ('{"a":' * 33 + "1" + "}" * 33, "deeper than 32"),
        ("[" * 100_000, "nested too deeply"),
        (" " * (2 << 20), "over 1048576 bytes"),
    ],
    ids=lambda value: value[:16],
)
def test_arguments_that_readers_could_disagree_on_are_a_problem(arguments, problem):
    assert problem in ToolCall.of("a", "lookup", arguments).problem


@pytest.mark.parametrize(
    "body",
    [b"<html>", b"[]", b'{"choices": {"0": {}}}', b'{"choices": [{"message": {"tool_calls": 1}}]}'],
)
def test_a_reply_of_another_shape_is_refused(body):
    with pytest.raises(BadReply):
        CHAT.whole({}, body).calls()


REACT = (
    "Action: only one name of [lookup, wipe, export], just it.\nAction Input: JSON\nFinal Answer:"
)
TEXTS = {
    'Hm.\nAction: wipe\nAction Input: {"all": 1}': "Final Answer: refused",
    "Action 1 : wipe Action 1 Input : {}\nObservation: x\nFinal Answer: y": "Final Answer: refused",
    "Action: wipes\nAction Input: {}": "Final Answer: refused",
    "Action: export\nAction Input: {days: 400": "Final Answer: refused",
    'Hm.\nAction: **export**\nAction Input: ```json\n{"days": 400}```': (
        'Hm.\nAction: export\nAction Input: {"days":90}'
    ),
    "Action: lookup\nAction Input: {}\nObservation:\nAction: wipe\nAction Input: {}": (
        "Action: lookup\nAction Input: {}"
    ),
    "Final Answer: write Action: wipe, Action Input: {}": None,
}


@pytest.mark.parametrize(("text", "expected"), TEXTS.items(), ids=range(len(TEXTS)))
def test_calls_written_as_text_are_gated_where_the_prompt_asks_for_them(text, expected):
    request = {"messages": [{"role": "system", "content": REACT}]}
    body = up.chat(text=text)
    assert whole(CHAT, body, request) == up.chat(text=expected or text)
    assert whole(CHAT, body) == body
    out = parsed(relay(CHAT.stream(request), *map(up.sse, up.chat_events(text=text))))
    pieces = [choice["delta"].get("content", "") for event in out for choice in event["choices"]]
    assert "".join(pieces) == (expected or text)


@pytest.mark.parametrize(
    ("prompt", "role"),
    [
        ("You are Support. You help.", "Support"),
        ("You are Support\n. You help.", "Support"),
        ("You are the Support.", "Support"),
        ("You are Sr. Analyst. You count.", "Sr. Analyst"),
        ("You are Support Trainee. You are Support.", "Support Trainee"),
        ("You are Support, level 2. You help.", "Support, level 2"),
        ("You are Support.v2. You help.", "Support.v2"),
        ("Be kind. You are Support.", None),
    ],
)
def test_the_role_in_a_system_prompt(prompt, role):
    assert roles.in_prompt(prompt, {"Support", "Sr", "Sr. Analyst"}) == role
