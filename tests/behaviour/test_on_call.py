"""A shift on call, with a real daemon: being told, answering, and the account of it."""

import json
import queue
import signal
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.installation import PATIENCE, until
from tests.support.stores import lines, sql

pytestmark = pytest.mark.kernel

POLICY = """\
extends: [builtin:python]
on_ungranted: ask
on_forbidden: deny
tools:
  pay: {approval: true}
  read:
    forbid:
      read: [./key]
"""
AGENT = """
import contextlib, sys, agentwatch
for tool, name in ("pay", ""), ("read", "notes"), *[("read", "key")] * 3:
    with contextlib.suppress(agentwatch.Blocked, OSError):
        with agentwatch.tool_call(tool, {"amount": 900} if tool == "pay" else {}):
            open(name).close()
print("done", flush=True)
sys.stdin.read()
"""
ADA = {"SUDO_USER": "ada"}


@pytest.fixture
def pager():
    alerts = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", alerts
        server.shutdown()


def test_a_shift(own, work, pager):
    url, alerts = pager
    for name in "notes", "key":
        (work / name).write_text("text")
    policy = own.start().policy(POLICY)
    shipper = own.spawn("ship", url, "--follow")
    run = own.spawn_python(policy, AGENT, flags=["--name", "worker"])

    call = alerts.get(timeout=PATIENCE)
    assert (call["alert"], call["run_name"], call["args"]) == (
        "approval",
        "worker",
        {"amount": 900},
    )
    assert "waiting for approval: 1" in own.cli("status").stdout
    assert "agentwatch_waiting_approvals 1.0" in own.cli("metrics").stdout
    assert sql(own.layout.store, "SELECT decision FROM calls") == [("pending",)]
    (exported,) = lines(own.cli("export", "--format", "ocsf", "--only", "calls").stdout)
    assert (exported["action"], exported["disposition"]) == ("Pending", "Pending")
    own.cli("approvals", "reject", call["approval"], "--why", "too much", env=ADA, check=True)

    action = alerts.get(timeout=PATIENCE)
    assert (action["op"], action["path"]) == ("read", str(work / "notes"))
    answer = "approve", action["approval"], "--for", "run", "--why", "harmless"
    own.cli("approvals", *answer, env=ADA, check=True)

    assert run.stdout.readline() == "done\n"
    assert alerts.get(timeout=PATIENCE)["text"].endswith("[run worker, inc-3]")
    own.cli("policy", "reload", "worker", policy, "--why", "new tool", env=ADA, check=True)
    rejected, breached = own.listing("incidents")
    assert (rejected["state"], rejected["notes"][0]["why"]) == ("closed", "too much")
    assert (breached["state"], breached["repeats"]) == ("open", 2)
    own.cli("incidents", "close", "inc-3", "--why", "key rotated", env=ADA, check=True)

    policy.write_text("")  # the record must not depend on the file
    cited = own.cli("policy", "show", own.breaches()[0]["rule"], "--run", "worker", check=True)
    assert cited.stdout.startswith("tools.read: forbid read ./key")
    assert "is tools.read: forbid read ./key" in own.cli("incidents", "inc-4").stdout

    _, told = run.communicate()
    assert "[2 repeats]" in told
    assert [(each["action"], each["user"], each["why"]) for each in own.listing("actions")] == [
        ("reject", "ada", "too much"),
        ("approve", "ada", "harmless"),
        ("reload", "ada", "new tool"),
        ("close", "ada", "key rotated"),
    ]
    shipper.terminate()
    shipper.wait()
    own.cli("ship", url, check=True)
    assert alerts.empty()
    own.cli("verify", check=True)


@pytest.mark.parametrize("fault", ["no daemon", "a stuck daemon and a locked store"])
def test_who_stopped_a_run_is_told_and_recorded_whatever_is_down(own, fault):
    run = own.start().spawn("run", "--name", "worker", "--", "sh", "-c", "echo up; exec sleep 600")
    assert run.stdout.readline() == "up\n"
    until(own.runs)
    with closing(sqlite3.connect(own.layout.store, isolation_level=None)) as lock:
        if fault == "no daemon":
            own.kill()
        else:
            lock.execute("BEGIN IMMEDIATE")
            own.daemon.send_signal(signal.SIGSTOP)
        try:
            stop = own.spawn("stop", "worker", "--why", "looks \x1b[2Jwrong", env=ADA)
            assert run.stderr.readline().endswith(" was stopped by ada: looks \\x1b[2Jwrong\n")
        finally:
            own.daemon.send_signal(signal.SIGCONT)
    assert (stop.wait(), run.wait()) == (0, 137)
    assert "stopped by" not in run.stderr.read()
    (stopped,) = own.runs()
    assert (stopped["stopped_by"], stopped["stop_reason"]) == ("ada", "looks \x1b[2Jwrong")
    assert sql(own.layout.store, "SELECT stopped_by FROM runs") == [("ada",)]
    assert [each["action"] for each in own.listing("actions")] == ["stop"]
    own.cli("verify", check=True)
