"""Who runs a call of the responses API, and the request that follows a blocked one."""

import json

import pytest

from agentwatch.bridges.gateway.apis.exchange import REFUSAL, Ruling
from agentwatch.bridges.gateway.apis.responses_history import Withheld, answer, mended
from agentwatch.bridges.gateway.apis.responses_items import under
from agentwatch.bridges.gateway.apis.routing import RESPONSES
from tests.bridges.gateway.apis.test_replies import BAD, GOOD, relay
from tests.support import upstream as up

WHY = REFUSAL + "'wipe'"
WIPE, LOOKUP = up.response(BAD, GOOD)["output"]
STAND_IN = under(WIPE, Ruling(WHY))
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
FOUND = {"type": "function_call_output", "call_id": "call_good", "output": "found"}
SHELL = {"type": "shell_call", "id": "s", "call_id": "s", "action": {"commands": ["ls"]}}
CONTAINER = {"environment": {"type": "container_auto"}}


def mend(items, owed=(), known=True):
    memory = {STAND_IN["id"]: Withheld(WIPE, WHY)} if known else {}
    owing = {call["call_id"]: answer(call, WHY) for call in owed}
    request = mended({"input": items}, owing, memory.get)
    return request and request["input"]


def test_a_restored_call_is_answered_once_the_models_turn_has_ended():
    expected = [REASONING, WIPE, LOOKUP, *answer(WIPE, WHY), FOUND]
    assert mend([REASONING, STAND_IN, LOOKUP, FOUND]) == expected


def test_a_forgotten_call_leaves_no_id_that_the_upstream_would_miss():
    text = {"role": "assistant", "content": WHY}
    unnamed = {key: value for key, value in LOOKUP.items() if key != "id"}
    for stand_in in (STAND_IN, text):
        assert mend([REASONING, stand_in, LOOKUP, FOUND], known=False) == [text, unnamed, FOUND]
    assert mend([{"id": "rs_1"}, {"id": STAND_IN["id"]}, FOUND], known=False) == [FOUND]


def test_no_call_is_answered_twice_and_other_requests_are_left_alone():
    assert mend([STAND_IN, FOUND], owed=[WIPE]) == [*answer(WIPE, WHY), FOUND]
    assert mend([FOUND], owed=[LOOKUP]) is None
    for given in ([REASONING, LOOKUP, FOUND], "Hello", [1], 7, None):
        assert mend(given) is None


@pytest.mark.parametrize(
    ("tools", "output", "hosted"),
    [
        ([], [SHELL], False),
        ([], [SHELL | CONTAINER], True),
        ([{"type": "shell", **CONTAINER}], [SHELL], True),
        ([{"type": "shell", **CONTAINER}], [SHELL | {"environment": {"type": "local"}}], False),
        ([{"type": "shell"}], [SHELL | CONTAINER], False),
        ([], [SHELL, {"type": "shell_call_output", "id": "o", "call_id": "s"}], True),
        ([], [LOOKUP | {"execution": "server"} | CONTAINER, FOUND | {"id": "o"}], False),
    ],
)
def test_a_call_is_hosted_only_if_no_client_would_run_it(tools, output, hosted):
    body, stream = {**up.response(), "output": output}, RESPONSES.stream({"tools": tools})
    relay(stream, *map(up.sse, up.response_events(body)))
    for reply in (stream, RESPONSES.whole({"tools": tools}, json.dumps(body).encode())):
        assert [call.hosted for call in reply.calls()] == [hosted]


def test_a_hosted_shell_streams_as_it_comes():
    events = up.response_events({**up.response(), "output": [SHELL | CONTAINER]})
    events.insert(2, {"type": "response.shell_call_command.delta", "output_index": 0})
    raw = b"".join(map(up.sse, events))
    assert relay(RESPONSES.stream({}), raw) == raw


def test_a_namespace_that_was_not_offered_cannot_disguise_a_tool():
    body = json.dumps({"output": [WIPE | {"namespace": "x"}]}).encode()
    tools = [{"type": "function", "name": "wipe"}]
    assert "no such namespace" in RESPONSES.whole({"tools": tools}, body).calls()[0].problem
    tools.append({"type": "namespace", "name": "x"})
    (call,) = RESPONSES.whole({"tools": tools}, body).calls()
    assert (call.tool, call.problem) == ("x.wipe", None)
