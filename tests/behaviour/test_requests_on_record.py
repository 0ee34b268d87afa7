"""One run's requests, as every command that reads or judges the record shows them."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

import agentwatch
from agentwatch.cli.main import cli
from tests.support.installation import Installation

pytestmark = pytest.mark.kernel

VALUE = "v" + os.urandom(12).hex()
POLICY = """\
extends: [builtin:python, builtin:model-keys, builtin:alerts]
secrets:
  TOKEN: {send_to: ["${SITE}"]}
everywhere:
  forbid: {http: ["DELETE @/**"]}
tools:
  post:
    isolate: process
    drop_env: ["TOK*"]
    allow:
      secrets: [TOKEN]
      http: ["POST @/issues/*", "PUT @/never"]
  look:
    allow:
      http: ["GET @/docs/**"]
"""
AGENT = """
import http.client, os, agentwatch

def send(method, path, secret=False):
    link = http.client.HTTPConnection(os.environ["SITE"].removeprefix("http://"))
    link.request(method, path, headers={"Authorization": os.environ["TOKEN"]} if secret else {})
    return link.getresponse().status

@agentwatch.tool
def post(method, path):
    return send(method, path, True)

@agentwatch.tool
def look(method, path, secret=False):
    open(os.environ["SSL_CERT_FILE"]).close()
    return send(method, path, secret)

print(post("POST", "/issues/17"), look("GET", "/x/../docs/a?token=hunter2hunter2"))
print(look("GET", "/other"), look("GET", "/docs/b", True), look("DELETE", "/docs/a"))
"""


class _Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.command, self.headers["Authorization"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    aw = Installation(tmp_path_factory.mktemp("requests"))
    aw.work = aw.folder / "work"
    aw.work.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), _Site) as site:
        site.seen = []
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://localhost:{site.server_port}"
        policy, env = aw.policy(POLICY.replace("@", url)), {"TOKEN": VALUE, "SITE": url}

        def say(*args):
            done = CliRunner().invoke(cli, ["--state-dir", str(aw.state), *map(str, args)], env=env)
            assert not done.exception or isinstance(done.exception, SystemExit), done.exc_info
            return done

        try:
            done = aw.start().python(policy, AGENT, env=env)
            assert done.stdout.split() == ["200", "200", "403", "403", "403"], done.stderr
            yield SimpleNamespace(aw=aw, url=url, policy=policy, env=env, seen=site.seen, say=say)
        finally:
            aw.close()
            site.shutdown()


def test_each_request_is_an_event_and_no_value_is_stored(ran):
    assert ran.seen == [("POST", VALUE), ("GET", None)]
    fields = ("tool", "verdict", "method", "url", "status", "secret", "withheld")
    assert [tuple(map(each.get, fields)) for each in ran.aw.events(op="http")] == [
        ("post", "allow", "POST", ran.url + "/issues/17", 200, "TOKEN", None),
        ("look", "allow", "GET", ran.url + "/docs/a?token=[redacted]", 200, None, None),
        ("look", "breach", "GET", ran.url + "/other", 403, None, None),
        ("look", "breach", "GET", ran.url + "/docs/b", 403, None, "TOKEN"),
        ("look", "breach", "DELETE", ran.url + "/docs/a", 403, None, None),
    ]
    assert ran.aw.alerts() == []  # the run's list of roots is no key
    files = [path for path in ran.aw.state.rglob("*") if path.is_file() and "bpf" not in path.parts]
    stored = b"".join(path.read_bytes() for path in files) + ran.aw.log().encode()
    assert b"/issues/17" in stored and VALUE.encode() not in stored


@pytest.mark.parametrize("command", [["events"], ["report"], ["replay", "--run", "last"]])
def test_people_see_the_request_and_its_secret(ran, command):
    text = " ".join(ran.aw.cli(*command, env={"COLUMNS": "200"}).stdout.split())
    assert f"GET {ran.url}/docs/b" in text and "TOKEN withheld" in text


def test_watch_shows_a_request(ran):
    watch = ran.aw.spawn("watch", "--run", "last")
    line = next(line for line in watch.stdout if "/issues/17" in line and " http " in line)
    assert "status 200, with TOKEN" in line


def test_explain_gives_the_proxys_verdicts(ran):
    for event in ran.aw.events(op="http"):
        secret = event.get("secret") or event.get("withheld")
        flags = ["--json", "--tool", event["tool"], *(["--secret", secret] if secret else [])]
        said = ran.say(
            "policy", "explain", ran.policy, *flags, "http", event["method"], event["url"]
        )
        found = json.loads(said.stdout)
        assert (found["verdict"], found["rule"]) == (event["verdict"], event["rule"])


def changes_under(ran, text):
    said = ran.say("policy", "simulate", ran.aw.policy(text), "--run", "last", "--json").stdout
    found = map(json.loads, said.splitlines())
    return [
        (each["url"].removeprefix(ran.url), each["now"])
        for each in found
        if each["was"] != each["now"]
    ]


def test_simulate_judges_requests_and_secrets(ran):
    text = ran.policy.read_text()
    assert changes_under(ran, text) == []
    assert changes_under(ran, text.replace("secrets: [TOKEN]", "")) == [("/issues/17", "breach")]
    assert changes_under(ran, text.replace("/docs/**", "/**")) == [("/other", "allow")]


def test_learn_grants_requests_and_not_their_connection(ran):
    text = ran.say("policy", "learn").stdout
    learned = yaml.safe_load(text)
    assert "builtin:model-keys" in learned["extends"]
    assert learned["secrets"] == {"TOKEN": {"send_to": [ran.url, "${SITE}"]}}
    assert learned["everywhere"] == {"forbid": {"http": [f"DELETE {ran.url}/**"]}}
    assert {name: tool["allow"] for name, tool in learned["tools"].items()} == {
        "post": {"http": [f"POST {ran.url}/issues/*"], "secrets": ["TOKEN"]},
        "look": {"http": [f"GET {ran.url}/docs/a"]},
    }
    assert changes_under(ran, text) == []


def test_allow_adds_only_what_was_lacking(ran):
    path, secret, forbidden = (
        json.loads(ran.say("policy", "allow", each["id"], "--json").stdout)
        for each in ran.aw.incidents()
    )
    assert path["ok"] and f"GET {ran.url}/other" in path["diff"]
    added = [line.strip("+ ") for line in secret["diff"].splitlines() if line.startswith("+ ")]
    assert secret["ok"] and added == ["secrets: [TOKEN]"]
    assert not forbidden["ok"] and "forbidden by" in forbidden["obstacles"][0]


def test_check_warns_of_rules_that_do_nothing(ran, tmp_path):
    built = (
        agentwatch.Policy(
            secrets={"A": {"send_to": "http://a.test"}, "B": {"send_to": "https://b.test"}}
        )
        .allow("wide", http="GET https://c.test/x", connect="c.test:443", secrets="B")
        .allow("void", http="GET https://c.test/x")
        .forbid(http="* https://c.test")
    )
    built.save(tmp_path / "p.yaml")
    said = ran.say("policy", "check", tmp_path / "p.yaml").stdout
    for warning in (
        "unencrypted",
        "no scope may use A",
        "B can go to",
        "limits nothing",
        "shadowed",
    ):
        assert warning in said
