"""Streamable HTTP with the real SDK on both ends: a server elsewhere, and one in the run."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

import pytest

from tests.bridges.mcp.clients import PROGRAMS, session, write_notes
from tests.support import upstream as up
from tests.support.installation import AGENTWATCH, until
from tests.support.llm import interpreter, loopback_only

pytestmark = pytest.mark.kernel

PORT = 8123
URL = f"http://127.0.0.1:{PORT}/mcp"
POLICY = f"""
    version: 1
    extends: [builtin:python]
    on_forbidden: kill
    everywhere: {{forbid: {{connect: ["127.0.0.1:9"]}}}}
    orchestrator: {{allow: {{connect: ["127.0.0.1:{PORT}"], listen: ["127.0.0.1:{PORT}"]}}}}
    tools:
      echo: {{args: {{days: {{max: 90, otherwise: constrain}}}}}}
      greedy: {{args: {{path: {{within: ./notes}}}}, allow: {{read: ["{{path}}"]}}}}
      confirm: {{}}
      meet: {{}}
      trespass: {{}}
"""
ECHO = ["echo", {"days": 400, "place": " Zürich"}]
GREEDY = ["greedy", {"path": "notes/a.txt", "also": "key.txt"}]
SDKS = pytest.mark.parametrize("sdk", ["agents", "openai"], ids=["sdk1", "sdk2"])


@pytest.fixture(autouse=True)
def network(work):
    write_notes(work)
    shutil.copy(PROGRAMS / "http_server.py", work / "server.py")
    with loopback_only():
        yield


def relay(aw, *options):
    return [AGENTWATCH, f"--state-dir={aw.state}", "mcp", f"--policy={aw.policy(POLICY)}", *options]


def is_up():
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", PORT)):
        return True


@SDKS
def test_a_server_elsewhere(aw, work, sdk):
    """The client tries the newest protocol first, and falls back for the older server."""
    meeting = [["meet", {"first": True}], ["meet", {"first": False}]]
    steps = [[ECHO], [["confirm", {}]], [["wipe", {}]], meeting, [GREEDY]]
    environment = {**os.environ, "MCP_MODE": "auto", "NO_PROXY": "*"}
    with subprocess.Popen([interpreter(sdk), "server.py", str(PORT)], cwd=work) as server:
        try:
            until(is_up)
            command = relay(aw, "--url", URL + "/")  # which the server redirects
            results, said = session(work, interpreter("openai"), steps, *command, env=environment)
        finally:
            server.kill()
    echo, confirm, wipe, *met, greedy = (result["text"] for result in results)
    assert (echo, confirm, met) == ("90 days in  Zürich", "agreed", ["met", "met"])
    assert "does not list the tool" in wipe
    assert greedy == "alphahunter2"  # the kernel sees nothing of a server outside the run
    calls = aw.calls()
    assert [call["tool"] for call in calls] == ["echo", "confirm", "wipe", "meet", "meet", "greedy"]
    assert calls[0]["source"]["sha256"] and calls[0]["result_sha256"]
    assert not aw.breaches() and "agentwatch mcp:" not in said


@SDKS
def test_a_server_that_the_relay_starts_is_held_to_each_calls_grants(aw, work, sdk):
    python = interpreter(sdk)
    honest = ["greedy", {"path": "notes/a.txt", "also": "notes/a.txt"}]
    steps = [[honest], [GREEDY], [["confirm", {}]], [["trespass", {}]], [ECHO]]
    command = relay(aw, "--url", URL, "--", python, "server.py", str(PORT))
    results, said = session(work, python, steps, *command)
    twice, greedy, confirm, trespass, echo = (result["text"] for result in results)
    assert (twice, confirm, echo) == ("alphaalpha", "agreed", "90 days in  Zürich")
    assert "breached policy" in greedy and "hunter2" not in greedy
    assert "127.0.0.1:9" in trespass and "starting it again" in said
    tools = {call["uid"]: call["tool"] for call in aw.calls()}
    assert [tools.get(breach["call_uid"]) for breach in aw.breaches()] == ["greedy", "trespass"]
    assert len(tools) == len(steps) and not is_up()


def test_a_token_reaches_the_server_and_not_the_record(aw):
    request = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
    with up.Upstream() as server:
        server.answer(up.whole({"jsonrpc": "2.0", "id": 1, "result": {}}))
        options = ["--url", server.url + "?key=${TOKEN}", "--header", "X-Key: ${TOKEN}"]
        done = aw.cli("mcp", *options, input=request, env={"TOKEN": "hunter2", "NO_PROXY": "*"})
    assert json.loads(done.stdout)["result"] == {} and done.returncode == 0
    (seen,) = server.requests
    assert (seen.path, seen.headers["X-Key"]) == ("/v1?key=hunter2", "hunter2")
    record = json.dumps([aw.runs(), aw.events()])
    assert "${TOKEN}" in record and "hunter2" not in record and not aw.breaches()


def test_mistakes_are_named(aw):
    request = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
    strict = aw.policy("{version: 1, extends: [builtin:python]}")
    refused = aw.cli("mcp", "--policy", strict, "--url", URL, input=request, env={"NO_PROXY": "*"})
    assert f'`connect: [\\"127.0.0.1:{PORT}\\"]`' in refused.stdout

    early = aw.cli("mcp", "--url", URL, "--", "sh", "-c", "exit 7")
    assert early.returncode == 7
    with socket.create_server(("127.0.0.1", PORT)):
        taken = aw.cli("mcp", "--url", URL, "--", "true")
    assert taken.returncode == 2 and "another program listens" in taken.stderr
