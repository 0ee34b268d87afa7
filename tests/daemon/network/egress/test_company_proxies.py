"""Runs behind HTTP_PROXY and HTTPS_PROXY. Only that proxy can resolve far.test and only.test."""

import pytest

from tests.support.installation import until
from tests.support.origins import PROXY_USER

pytestmark = pytest.mark.kernel

PROXY = f"http://{PROXY_USER}@proxy.test:3128"
CURL = 'curl -sS -H "Authorization: Bearer $TOKEN" '
HOST_RULES = """
    version: 1
    extends: [builtin:development]
    on_ungranted: deny
    everywhere:
      allow: {exec: [/], read: [/], connect: ["only.test:443"]}
"""


@pytest.fixture(scope="module")
def agent(world, standing):
    variables = {"HTTPS_PROXY": PROXY, "http_proxy": PROXY, "NO_PROXY": "rules.test,.lan"}
    started = world.start(standing, **variables)
    yield started
    assert "dropped a connection" not in started.end()


def test_host_rules_apply_to_the_real_destination(agent, origins, standing):
    assert agent.sh("granted", "curl -sS https://only.test/a").startswith("/a 0 ")
    assert agent.sh("granted", "curl -sS http://only.test/b").startswith("/b 0 ")
    assert origins.tunnels == ["CONNECT only.test:443 HTTP/1.1", "GET http://only.test/b HTTP/1.1"]
    assert "403" in agent.sh("offline", "curl -sS https://only.test/")
    assert "not granted" in agent.sh("offline", "curl -sS http://only.test/")
    assert "403" in agent.sh("granted", "curl -sS https://no.test/")
    assert len(origins.tunnels) == 2
    events = standing.events(op="connect", host="only.test")
    assert [(e["tool"], e["port"], e["verdict"]) for e in events] == [
        ("granted", 443, "allow"),
        ("granted", 80, "allow"),
        ("offline", 443, "breach"),
        ("offline", 80, "breach"),
    ]


def test_bytes_are_counted_under_the_real_destination(agent, standing):
    agent.sh("granted", "head -c 200000 /dev/zero | curl -sS -T - https://only.test/")
    call = standing.calls()[-1]["id"]
    [row] = until(lambda: standing.events() and standing.listing("destinations", "--call", call))
    assert (row["host"], row["port"], row["connections"]) == ("only.test", 443, 1)
    assert 200_000 < row["bytes_sent"] < 210_000 and row["bytes_received"] > 200


def test_the_run_never_has_the_proxys_password(agent):
    assert "p%40ss" not in agent.sh(None, "env")


def test_a_secret_goes_through_it(world, agent, origins):
    assert "403" not in agent.sh("granted", CURL + "https://far.test/")
    assert "not granted" in agent.sh("plain", CURL + "https://far.test/")
    assert agent("granted", "ask(https('api.test'))")[0] == 200  # it knows of no proxy
    assert agent.sh("granted", CURL + "http://api.test/").startswith("/ 0 ")
    assert origins.credentials() == [f"Bearer {world.secret}"] * 3
    assert [line.split()[1] for line in origins.tunnels] == [
        *("far.test:443", "api.test:443", "http://api.test/")
    ]
    assert not any("Proxy-Authorization" in each.headers for each in origins.seen)


def test_a_tunnel_to_one_host_carries_no_secret_for_another(agent, origins):
    said = agent.sh("granted", CURL + "--connect-to far.test:443:api.test:443 https://far.test/")
    assert "its connection is for api.test" in said and not origins.seen


def test_no_proxy_goes_direct_and_keeps_its_rules(agent, origins):
    for flags in ("", "--noproxy '' "):
        assert agent.sh("reader", f"curl -sS {flags}https://rules.test/docs/a").startswith(
            "/docs/a"
        )
        assert "not granted" in agent.sh("reader", f"curl -sS {flags}https://rules.test/admin")
    assert not origins.tunnels


def test_a_client_that_names_the_proxy_itself_is_judged_too(agent, origins):
    assert "403" in agent.sh("granted", f"curl -sS -x {PROXY} https://no.test/")
    assert "forbidden" in agent.sh("plain", f"curl -sSk -x {PROXY} -X DELETE https://127.0.1.2/")
    assert not origins.tunnels
    assert agent.sh("granted", f"curl -sS -x {PROXY} https://only.test/").startswith("/ 0 ")


def test_no_tunnel_leads_to_the_proxy_itself(agent, origins):
    assert "403" in agent.sh("plain", "curl -sS --proxytunnel http://127.0.2.1:3128/")
    assert not origins.tunnels


def test_a_pooled_tunnel_is_judged_for_each_call(agent, origins, standing):
    source = """
        c = https(os.environ['HTTPS_PROXY'][7:]); c.set_tunnel('only.test')
        ask(c, headers={})[0]
    """
    assert agent("granted", source) == 200
    assert agent("plain", "ask(c, headers={})[0]") == 200
    assert isinstance(agent("offline", "ask(c, headers={})[0]"), str)
    assert len(origins.seen) == 2
    reused = standing.events(op="connect", host="only.test", reused=True)
    assert [(e["tool"], e["outcome"]) for e in reused] == [("plain", "ok"), ("offline", "denied")]


def test_the_record_can_be_read_and_learned_from(agent, standing, world):
    policy = standing.policy(world.policy)
    assert "only.test" in standing.cli("destinations", "--host", "only.test", check=True).stdout
    assert "only.test" in standing.cli("policy", "learn", cwd=world.work, check=True).stdout
    assert "only.test" in standing.cli("report").stdout
    simulated = standing.cli("policy", "simulate", policy, cwd=world.work)
    assert "only.test" in simulated.stdout, simulated.stderr


def test_a_policy_with_only_host_rules_behind_a_tls_proxy(world, standing, origins):
    proxy = f"https://{PROXY_USER}@proxy.test:3129"
    other = world.start(standing, HOST_RULES, https_proxy=proxy, ALL_PROXY="socks5://proxy.test")
    assert other.sh(None, "curl -sS https://only.test/").startswith("/ 0 ")
    assert "403" in other.sh(None, "curl -sS https://far.test/")
    assert origins.tunnels == ["CONNECT only.test:443 HTTP/1.1"]
    said = other.end()
    assert "far.test:443" in said and "ALL_PROXY is no http:// or https:// proxy" in said


def test_a_client_may_have_the_login_itself(world, standing):
    other = world.start(standing, HOST_RULES, HTTPS_PROXY="proxy.test:3128")
    assert "407" in other.sh(None, "curl -sS https://only.test/")
    assert other.sh(None, "curl -sS -U ada:p@ss https://only.test/").startswith("/ 0 ")
    other.end()
