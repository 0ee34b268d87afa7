import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.bridges.mcp import framing, rpc

IDS = st.integers() | st.text(max_size=20)


def refusal(line):
    with pytest.raises(rpc.Invalid) as caught:
        framing.Frame(line.encode()).parse()
    return caught.value


@given(IDS, IDS, st.permutations(["jsonrpc", "id", "result"]), st.sampled_from([None, 1]))
def test_the_id_of_a_broken_reply_is_found_wherever_it_stands(wanted, decoy, order, indent):
    result = {"id": decoy, "method": "x", "x": float("nan"), "y": {"z": 1, "id": decoy}}
    members = {"jsonrpc": "2.0", "id": wanted, "result": result}
    invalid = refusal(json.dumps({key: members[key] for key in order}, indent=indent))
    assert (invalid.request_id, invalid.is_reply) == (wanted, True)


@pytest.mark.parametrize(
    ("line", "request_id", "is_reply"),
    [
        ('{"method": "m", "params": {"result": NaN}, "id": 3}', 3, False),
        ('{"method": "m", "params": {"x": NaN, "id": 3}}', None, False),
        ('{"result": {"x": 1, "id": 3}', 3, True),
        ('{"id": 1.5, "result": {}}', None, True),
        ('{"id": 3}', 3, True),
        ('{"id": 3, "method": "ping", "result": {}}', 3, True),
        ("Server started", None, False),
        ('{"level": "info", "error": NaN, "message": "started"}', None, False),
        ('log: {"id": 3, "name": "a row"}', None, False),
    ],
)
def test_whose_a_broken_message_is(line, request_id, is_reply):
    invalid = refusal(line)
    assert (invalid.request_id, invalid.is_reply) == (request_id, is_reply)


def test_a_reply_is_either_a_result_or_an_error():
    for unused, used in (("error", "result"), ("result", "error")):
        line = json.dumps({"id": 1, unused: None, used: {}})
        assert framing.Frame(line.encode()).parse() == {"id": 1, used: {}}


@given(st.integers(1, 40))
def test_lines_are_the_same_however_they_are_cut(size):
    data, lines = b'{"method": "a"}\r\n\n \n{"method": "b"}', framing.LineFrames()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    frames = [frame for chunk in (*chunks, b"") for frame in lines.feed(chunk)]
    assert [frame.parse()["method"] for frame in frames] == ["a", "b"]
