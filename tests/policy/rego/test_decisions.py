"""Rego at the gate: a file in the daemon, and a server."""

import http.server
import json
import os
import signal
import socket
import threading
from pathlib import Path

import pytest

from agentwatch.authoring import explain
from agentwatch.policy.language import load
from agentwatch.policy.mistakes import PolicyError
from agentwatch.policy.rego import workers
from tests.support import opa

GATE = Path(__file__).with_name("gate.rego")
# Each is a session, a tool, a role, arguments, and then the decision and how its reason starts.
CALLS = [
    ("a", "mail", None, {}, "allow", ""),
    ("a", "records", "Sales", {}, "block", "only for Support"),
    ("a", "mail", None, {}, "allow", ""),
    ("a", "records", "Support", {}, "allow", ""),
    ("a", "mail", None, {}, "block", "no mail after reading records"),
    ("b", "mail", None, {}, "allow", ""),
    ("b", "refund", None, {"amount": 100.5}, "block", "100.5 is too much for ada"),
    ("b", "refund", None, {"amount": "5000"}, "block", "5000 is too much for ada"),
    ("b", "refund", None, {"amount": 2**64 + 5}, "block", ""),
    ("b", "refund", None, {"amount": 100}, "allow", ""),
    ("b", "refund", None, {"amount": 1}, "allow", ""),
    ("b", "refund", None, {"amount": 1}, "block", "at most two refunds"),
    ("b", "shell", None, {"command": 'echo "é"\nRM x'}, "block", "no deleting"),
    ("b", "shell", None, {"command": "echo farm\0\udc80"}, "allow", ""),
    ("b", "pay", None, {}, "block", "rejected: its approval timed out"),
    ("b", "undecided", None, {}, "block", "REGO gave no decision: `decision` is undefined"),
    ("b", "limited", None, {"n": 2}, "block", "the argument `n` is above"),
    ("closed", "mail", None, {}, "block", "REGO does not allow it"),
]
POLICY = """
version: 1
extends: [builtin:python]
unknown_tools: allow
rego: {{{}: "{}", timeout: 30s}}
tools:
  limited: {{args: {{n: {{max: 1}}}}}}
  pay: {{approval: {{when: "false", timeout: 10ms}}}}
"""
AGENT = """
import json, sys, agentwatch
for session, tool, role, args, *_ in json.loads(sys.argv[1]):
    try:
        with agentwatch.session(session, user="ada"), agentwatch.tool_call(tool, args, role=role):
            print("allow")
    except agentwatch.Blocked:
        print("block")
"""


def assert_decisions(own, key, name):
    done = own.python(POLICY.format(key, name), AGENT, json.dumps(CALLS), check=True)
    assert done.stdout.split() == [call[4] for call in CALLS]
    for call, (*_, decision, reason) in zip(own.calls(), CALLS, strict=True):
        assert call["decision"] == decision
        assert call["reason"].startswith(reason.replace("REGO", str(name)))


@pytest.mark.kernel
def test_a_file_in_the_daemon(own):
    assert_decisions(own, "file", GATE)


@opa.needs_opa
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_the_same_file_through_a_real_opa_server(own):
    with opa.serving(GATE) as url:
        assert_decisions(own, "url", url)


def decide(bench, rego, timeout="30s", **args):
    bench.write("gate.rego", "package agentwatch\n" + rego)
    bench.compile(f"{{unknown_tools: allow, rego: {{file: gate.rego, timeout: {timeout}}}}}")
    return explain.decide(bench.compiled, "t", None, args)


ODD = """
decision := input.args.value if input.args.value != "twice"
decision := 1 if input.args.value == "twice"
decision := 2 if input.args.value == "twice"
decision if count(numbers.range(1, input.args.until)) > 0
"""


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("true", "must be true, false or an object"),
        (1, "must be true, false or an object"),
        ({}, "`allow` of `decision` must be true or false"),
        ({"allow": "yes"}, "`allow` of `decision` must be true or false"),
        ({"allow": True, "approval": "no"}, "`approval` of `decision` must be"),
        ({"allow": False, "approval": True}, "does not allow it"),
        ("twice", "as when a rule has two values"),
    ],
)
def test_anything_but_a_clear_yes_blocks(bench, value, said):
    admission = decide(bench, ODD, value=value)
    assert admission.blocked and said in admission.reason


def test_a_runaway_or_a_crash_costs_only_its_own_call(bench):
    assert "timed out after 0.2 s" in decide(bench, ODD, "200ms", until=10**12).reason
    assert not decide(bench, ODD, value=True).blocked
    engine = workers._idle[-1]._process
    assert os.geteuid() or "Uid:\t65534\t65534" in Path(f"/proc/{engine.pid}/status").read_text()
    engine.send_signal(signal.SIGSEGV)
    crashed = explain.decide(bench.compiled, "t", None, {"value": True})
    assert crashed.blocked and "Segmentation fault" in crashed.reason
    assert not explain.decide(bench.compiled, "t", None, {"value": True}).blocked


@pytest.mark.parametrize(
    ("rego", "said"),
    [
        ('\n# é\ndecision if {\n\t"é" ==\n}', "5:6: not valid Rego: Invalid boolean operator"),
        ("decision if {", "2:13: not valid Rego: this is unclosed"),
        ("allow := true", "1:1: not valid Rego: it has no rule `decision`"),
        ("decision if not deny\ndeny if inptu.x", "3:9: not valid Rego: a name here gets no value"),
        ("decision if not http.send({})", "2:17: not valid Rego: `http.send` is no rule"),
        ('decision if not startswith("a")', "2:17: not valid Rego: `startswith` takes 2"),
        ("decision if a\na if decision", "depends on itself"),
    ],
)
def test_check_finds_a_mistake_and_its_place(bench, command, rego, said):
    bench.write("rules/gate.rego", "package agentwatch\n" + rego)
    bench.write("rules/p.yaml", "rego: {file: gate.rego}")
    with pytest.raises(PolicyError, match=r"^rules/gate\.rego:") as caught:
        command("policy", "check", "rules/p.yaml")
    assert said in str(caught.value)


def test_the_file_is_part_of_the_policy(bench):
    path, text = bench.write("gate.rego"), "package agentwatch\ndecision := true\n"
    hashes = []
    for data in (text, "\ufeff" + text.replace("\n", "\r\n"), text.replace("true", "false")):
        path.write_bytes(data.encode())
        hashes.append((document := bench.load("rego: {file: gate.rego}")).sha256)
    assert hashes[0] == hashes[1] != hashes[2]
    assert load.load_text(document.text, "stored", "/").sha256 == document.sha256
    bench.compile("{rego: {file: gate.rego}, everywhere: {allow: {write: [.]}}}")
    assert bench.explain("write", path).rule == "agentwatch:guard"


class Misbehaving(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]["args"]
        self.server.paths.append(self.path)
        if "status" not in args:
            self.server.over.wait()
            return
        self.send_response(args["status"])
        self.end_headers()
        self.wfile.write(args["body"].encode())

    def log_message(self, *_):
        pass


def test_a_server_that_fails_or_is_silent_blocks(bench):
    def ask(url, timeout="30s", **args):
        bench.compile(f"{{unknown_tools: allow, rego: {{url: '{url}', timeout: {timeout}}}}}")
        admission = explain.decide(bench.compiled, "t", None, args)
        return admission.reason if admission.blocked else "allowed"

    yes = '{"result": true}'
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Misbehaving) as server:
        server.paths, server.over = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            for path in ("", "/", "/v1/data/agentwatch/decision", "/opa", "/v1/data/own?x=1"):
                assert ask(url + path, status=200, body=yes) == "allowed"
            usual = "/v1/data/agentwatch/decision"
            assert server.paths == [usual, usual, usual, "/opa" + usual, "/v1/data/own?x=1"]
            assert "answered 500: bad" in ask(url, status=500, body='{"message": "bad"}')
            assert "answered 302" in ask(url, status=302, body=yes)
            assert "no JSON object" in ask(url, status=200, body="true")
            assert "undefined" in ask(url, status=200, body="{}")
            assert "timed out after 0.05 s" in ask(url, "50ms")
        finally:
            server.over.set()
            server.shutdown()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "refused" in ask(f"http://127.0.0.1:{closed.getsockname()[1]}")
