"""A task is one call until it ends, and its result is given out only once that is on record."""

import shutil
import subprocess

import pytest

from tests.bridges.mcp.clients import MODERN, PROGRAMS, Client, write_notes
from tests.support.installation import AGENTWATCH, PATIENCE, until
from tests.support.llm import interpreter

pytestmark = pytest.mark.kernel


@pytest.fixture
def client(aw, work):
    write_notes(work)
    return Client(aw, work)


def start(client, number, **arguments):
    client.call(number, "later", {"_meta": MODERN}, path="notes/a.txt", **arguments)
    handle = client.receive()["result"]
    assert (handle["resultType"], handle["status"]) == ("task", "working")
    return {"taskId": handle["taskId"], "_meta": MODERN}


def finish(client, task):
    client.ask("tasks/update", **task, inputResponses={})

    def ended():
        state = client.ask("tasks/get", **task)
        return state.get("status", "working") != "working" and state

    return until(ended)


def test_a_task_keeps_its_grant_and_its_turn(aw, work, client):
    task = start(client, 1)
    client.call(2, "list")
    assert client.ask("tasks/get", **task)["status"] == "working"
    assert [call["outcome"] for call in aw.calls()] == [None]
    client.ask("tasks/update", **task, inputResponses={})
    assert client.text() == (2, "later list")  # though the client never asked again
    state = client.ask("tasks/get", **task)
    assert (state["status"], state["result"]["content"][0]["text"]) == ("completed", "alpha")

    first, second = aw.calls()
    assert first["outcome"] == "returned" and first["ended"] <= second["started"]
    assert aw.events(call_uid=first["uid"], path=work / "notes/a.txt") and not aw.breaches()


def test_a_tasks_result_is_treated_as_a_calls(aw, client):
    refused = finish(client, start(client, 1, also="key.txt"))
    assert "key.txt" in refused["result"]["content"][-1]["text"]
    assert "breached policy" in refused["result"]["content"][-1]["text"]
    assert "hunter2" not in str(refused)

    finish(client, start(client, 2, then="inject"))
    assert [signal["kind"] for signal in aw.calls()[1]["signals"]] == ["injection"]

    client.ask("tasks/update", **start(client, 3, also="key.txt", then="notify"))
    assert "breached policy" in client.receive()["params"]["result"]["content"][-1]["text"]

    killed = finish(client, start(client, 4, then="trespass"))
    assert killed["result"]["isError"] and "127.0.0.1:9" in killed["result"]["content"][0]["text"]
    client.call(5, "list")
    assert client.text() == (5, "list")  # a new server


def test_a_task_that_fails_vanishes_or_is_cancelled_ends_its_call(aw, client):
    assert finish(client, start(client, 1, then="fail"))["error"]["message"] == "it failed"
    assert finish(client, start(client, 2, then="forget"))["status"] == "failed"
    task = start(client, 3)
    client.ask("tasks/cancel", **task)  # which this server ignores
    client.call(4, "list")
    assert client.text()[0] == 4
    assert client.ask("tasks/get", **task)["status"] == "cancelled"
    start(client, 5)
    client.process.stdin.close()
    assert client.process.wait(PATIENCE) == 0
    outcomes = [call["outcome"] for call in aw.calls()]
    assert outcomes == ["raised", "raised", "killed", "returned", "killed"]


ASKED = """
    version: 1
    extends: [builtin:python]
    tools:
      read: {args: {path: {within: ./notes}}, allow: {read: ["{path}"]}}
"""


def test_the_tasks_that_an_older_client_asks_for(aw, work):
    write_notes(work)
    program = [interpreter("agents"), shutil.copy(PROGRAMS / "asked_tasks.py", work)]
    relay = [AGENTWATCH, f"--state-dir={aw.state}", "mcp", f"--policy={aw.policy(ASKED)}", "--"]

    def lines(*server):
        options = {"cwd": work, "text": True, "capture_output": True, "timeout": PATIENCE}
        done = subprocess.run([*program, *server], **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    assert lines(*program) == ["completed alpha", "completed alphahunter2", "completed beta"]
    honest, greedy, blocked = lines(*relay, *program)
    assert honest == "completed alpha"
    assert greedy.startswith("failed") and "breached policy" in greedy and "hunter2" not in greedy
    assert blocked.startswith("error") and "does not list the tool" in blocked
    assert [call["outcome"] for call in aw.calls()] == ["returned", "raised", "blocked"]
