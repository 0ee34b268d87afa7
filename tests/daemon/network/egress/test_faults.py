"""The proxy or the daemon goes away, a client pins, or the policy changes."""

import os
import signal
from pathlib import Path

import pytest

from agentwatch.core.linux import cgroups
from tests.support.installation import until

pytestmark = pytest.mark.kernel


def test_a_run_with_no_secret_and_no_http_rule_has_no_proxy(world, aw):
    agent = world.start(aw, None)
    with pytest.raises(ValueError):
        agent.proxy()
    assert agent(None, "os.environ['SSL_CERT_FILE']") == str(world.roots)
    agent.end()


def test_pinning_gets_its_remedy_and_a_dead_proxy_lets_nothing_by(world, aw, origins):
    agent = world.start(aw)
    assert "curl: (60)" in agent.sh("granted", f"curl -sS --cacert {world.roots} https://api.test")
    pin = "--pinnedpubkey sha256//" + "A" * 43 + "="
    assert "curl: (90)" in agent.sh("granted", f"curl -sS {pin} https://six.test")
    assert agent("granted", "ask(https('dual.test'))")[0] == 200
    said = agent.end()
    assert "rejected the run's certificate for api.test" in said and "$SSL_CERT_FILE" in said
    assert "certificate for six.test" in said and "certificate for dual.test" not in said

    agent = world.start(aw)
    assert agent("granted", "c = https('api.test')\nask(c)")[0] == 200
    origins.seen.clear()
    os.kill(agent.proxy(), signal.SIGKILL)
    until(lambda: "PermissionError" in agent("granted", "ask(https('api.test'))"))
    assert agent("granted", "ask(c)")[0] != 200
    assert "PermissionError" in agent("plain", "ask(https('rules.test'), 'DELETE')")
    assert not origins.seen
    assert agent("granted", "ask(https('other.test'))")[0] == 200
    assert "egress proxy ended early" in agent.end()


def test_open_connections_go_on_under_a_new_daemon_and_a_new_policy(world, own, origins):
    world.box.host.do(own.start)
    agent = world.start(own)
    assert agent("granted", "c = https('api.test')\nask(c)")[0] == 200
    own.kill()
    assert agent(None, "ask(https('api.test'), headers={})")[0] != 200
    assert len(origins.seen) == 1
    world.box.host.do(own.start)
    assert agent("granted", "ask(c)[0], ask(https('api.test'))[0]") == [200, 200]
    assert origins.credentials() == [f"Bearer {world.secret}"] * 3

    run = own.runs()[0]["id"]
    wider = own.policy(world.policy.replace("rules.test/docs/**", "rules.test/**"))
    assert agent("reader", "c = https('rules.test')\nask(c, headers={})")[0] == 403
    assert own.ask("reload", run=run, policy=str(wider), cwd=str(world.work))["ok"]
    assert agent("reader", "ask(c, headers={})")[0] == 200
    further = own.policy(world.policy.replace("rules.test/docs/**", "other.test/**"))
    refused = own.ask("reload", run=run, policy=str(further), cwd=str(world.work))
    assert "origins are fixed" in refused["reason"]
    agent.end()
    assert len(own.events(op="http", secret="TOKEN")) == 3
    files = [path for path in own.state.rglob("*") if path.is_file() and "bpf" not in path.parts]
    assert not [path for path in files if world.secret.encode() in path.read_bytes()]


def test_trusting_the_authority_raises_no_alert_under_the_default_policy(world, aw, origins):
    policy = """
        version: 1
        extends: [builtin:default]
        secrets: {TOKEN: {send_to: [https://api.test]}}
        orchestrator: {allow: {secrets: [TOKEN]}}
    """
    agent = world.start(aw, policy)
    agent.sh(None, "curl -u ada:$TOKEN https://api.test https://other.test")
    agent.end()
    assert origins.credentials()[0] == f"ada:{world.secret}" and not aw.incidents()


def test_a_server_in_the_run_is_reached_and_nothing_outlives_a_killed_supervisor(world, aw):
    agent = world.start(aw, world.policy.replace("http://api.test", "http://api.test:8000"))
    source = """
        import http.server as s, threading
        server = s.ThreadingHTTPServer(('127.0.1.1', 8000), s.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ask(http.client.HTTPConnection('api.test:8000'), path='/get.go')
    """
    assert agent("granted", source) == [200, (world.work / "get.go").read_text()]
    proxy = agent.proxy()
    cgroup = Path(f"/proc/{proxy}/cgroup").read_text().rpartition("/")[2].strip()
    folder = Path(cgroups.own(), cgroup)
    assert (folder / "cgroup.procs").read_text() == f"{proxy}\n"
    agent.process.kill()
    until(lambda: not folder.exists(), "the proxy's cgroup to go")


def test_audit_mode_forwards_what_it_would_refuse(world, aw, origins):
    agent = world.start(aw, flags=["--audit"])
    assert agent("reader", "ask(https('rules.test'), 'DELETE')")[0] == 200
    assert world.secret not in origins.credentials()[0]  # never to another origin
    agent.end()
    assert [(e["verdict"], e["status"]) for e in aw.events(op="http")] == [("breach", 200)]
