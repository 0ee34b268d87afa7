"""A call that asks the client for input is one call, however often it is sent."""

import asyncio

import pytest

from agentwatch.bridges.mcp import retries
from agentwatch.bridges.mcp.tool_calls import Opened
from tests.bridges.mcp.clients import Client, write_notes
from tests.support.installation import PATIENCE, until

NOTE = {"path": "notes/a.txt", "days": 400, "rounds": 2}


def approve(aw):
    (waiting,) = until(lambda: aw.ask("approvals")["approvals"])
    aw.ask("approve", id=waiting["id"], approver="dana")


def again(reply):
    return {"requestState": reply["result"]["requestState"], "inputResponses": {"q": "yes"}}


@pytest.mark.kernel
def test_one_approval_one_record_and_no_grant_between_the_rounds(aw, work):
    write_notes(work)
    client = Client(aw, work)
    client.call(1, "form", **NOTE)
    approve(aw)
    asking = client.receive()
    assert client.ask("resources/read", uri="notes/a.txt")["isError"]
    client.call(2, "list")
    assert client.text() == (2, "form list")
    client.call(3, "form", again(asking), **NOTE)
    client.call(4, "form", again(client.receive()), **NOTE)
    assert client.text() == (4, "alpha 90 {'q': 'yes'}")

    form, _ = aw.calls()
    assert (form["id"], form["approver"], form["outcome"]) == ("1", "dana", "returned")
    assert [signal["kind"] for signal in form["signals"]] == ["injection"]
    assert aw.events(call_uid=form["uid"], path=work / "notes/a.txt")
    assert [breach["call"] for breach in aw.breaches()] == [None]


@pytest.mark.kernel
def test_an_approval_covers_no_other_call_and_no_second_retry(aw, work):
    write_notes(work)
    client = Client(aw, work)
    client.call(1, "form", path="notes/a.txt")
    approve(aw)
    asking = client.receive()
    client.call(2, "form", again(asking), path="notes/b.txt")
    until(lambda: aw.ask("approvals")["approvals"])
    client.cancel(2)
    client.call(3, "form", again(asking), path="notes/a.txt")
    assert client.text()[0] == 3
    client.call(4, "form", again(asking), path="notes/a.txt")
    until(lambda: aw.ask("approvals")["approvals"])
    client.cancel(4)
    until(lambda: not aw.ask("approvals")["approvals"])
    client.call(5, "form", path="notes/a.txt")
    approve(aw)
    assert client.receive()["id"] == 5
    client.process.stdin.close()
    assert client.process.wait(PATIENCE) == 0
    outcomes = {call["id"]: call["outcome"] for call in aw.calls()}
    assert outcomes == {"1": "returned", "2": "blocked", "4": "blocked", "5": "killed"}


def test_a_call_that_is_never_retried_is_given_up(monkeypatch):
    monkeypatch.setattr(retries, "MAX_PAUSED", 2)
    monkeypatch.setattr(retries, "PATIENCE", 0)
    abandoned = []

    async def pause_three():
        waiting = retries.Retries(lambda call: abandoned.append(call.uid))
        for uid in "abc":
            waiting.expect(
                Opened(uid, {"params": {"name": "t"}}), {"result": {"requestState": uid}}
            )
        assert abandoned == ["a"]
        assert waiting.take({"params": {"name": "t", "requestState": "c"}}).uid == "c"
        await asyncio.sleep(0.01)

    asyncio.run(pause_three())
    assert abandoned == ["a", "b"]
