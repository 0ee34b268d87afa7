"""What the proxy lets through, changes and refuses. The tests share one run."""

import hashlib
import socket
import struct
from pathlib import Path

import pytest

from tests.support.descriptors import open_in
from tests.support.installation import until

pytestmark = pytest.mark.kernel

GET = r"GET / HTTP/1.1\r\nHost: api.test\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"


@pytest.mark.guest
def test_each_request_of_a_pooled_connection_is_its_senders(world, agent, origins, standing):
    agent(None, "pooled = https('api.test'); pooled.connect(); own = pooled.sock\n1")
    tools = ["granted", "plain", None, "granted"]
    statuses = [agent(tool, "ask(pooled, 'POST', '/pooled', body='x')")[0] for tool in tools]
    assert statuses == [200, 403, 403, 200]
    assert agent(None, "pooled.sock is own and own.getpeername()") == ["127.0.1.1", 443]
    assert origins.credentials() == [f"Bearer {world.secret}"] * 2
    events = standing.events(op="http", url="https://api.test/pooled")
    assert [(e["tool"], e["status"], e.get("secret")) for e in events] == [
        ("granted", 200, "TOKEN"),
        ("plain", 403, None),
        (None, 403, None),
        ("granted", 200, "TOKEN"),
    ]


@pytest.mark.guest
def test_a_request_is_not_given_to_the_call_that_flushes_it(agent, origins):
    begin = "sock = socket.create_connection(('api.test', 80), 30)"
    agent("plain", f"{begin}; sock.send(f'{GET}'.encode()[:-2], socket.MSG_MORE)\n1")
    assert agent("granted", r"raw(sock, '\r\n')")[0] == 403
    agent("granted", f"{begin}; sock.send(f'{GET}'.encode()[:-2])\n1")
    assert agent("plain", r"raw(sock, 'X-More: 1\r\n\r\n')")[0] == 403
    assert not origins.seen
    assert agent("granted", f"{begin}\nraw(sock, f'{GET}')")[0] == 200


@pytest.mark.guest
def test_a_verdict_is_used_again_only_for_requests_of_its_kind(agent, origins, standing):
    source = """
        c, paths = https('rules.test'), ['/docs/1', '/docs/2', '/admin', '/docs/3', '/docs/../x']
        asked = [('GET', path) for path in paths] + [('GET', '/docs/4?a'), ('PUT', '/docs/4')]
        [ask(c, *each, headers={})[0] for each in asked]
    """
    assert agent("reader", source) == [200, 200, 403, 200, 403, 200, 403]
    paths = ["/docs/1", "/docs/2", "/docs/3", "/docs/4?a"]
    assert [each.raw_path for each in origins.seen] == paths
    events = standing.events(op="http", call=standing.calls()[-1]["id"], status=200)
    assert sorted(event["url"] for event in events) == [f"https://rules.test{p}" for p in paths]


def test_a_process_that_outlives_its_call_loses_the_secret_at_once(agent, origins):
    child = """
import http.client, os, sys
c = http.client.HTTPSConnection('api.test')
for _ in sys.stdin:
    c.request('GET', '/', headers={'Authorization': os.environ['TOKEN']})
    r = c.getresponse(); r.read(); print(r.status, flush=True)
"""
    command = f"[sys.executable, '-c', {child!r}]"
    start = f"child = subprocess.Popen({command}, stdin=-1, stdout=-1, bufsize=0)"
    again = r"child.stdin.write(b'\n') and int(child.stdout.readline())"
    assert agent("granted", f"{start}\n[{again} for _ in range(3)]") == [200] * 3
    assert agent(None, f"{again}, child.stdin.close()")[0] == 403
    assert len(origins.seen) == 3


def test_another_call_cannot_write_the_body(agent, origins):
    head = GET.replace("GET", "PUT")[:-4] + r"Content-Length: 4\r\n\r\n"
    agent("granted", f"sock = tls('api.test', 'api.test'); sock.send(f'{head}'.encode())\n1")
    assert agent("plain", "raw(sock, 'mine')")[0] == 403


def test_pipelined_requests_are_judged_apart(agent, origins):
    send = (
        f"sock = socket.create_connection(('api.test', 80), 30); sock.send(f'{GET}'.encode() * 2)"
    )
    agent("granted", f"{send}\nwhile sock.recv(4096, socket.MSG_PEEK).count(b' OK') < 2: pass\n1")
    agent("plain", f"sock.send(f'{GET}'.encode())")
    said = agent(None, "sock.shutdown(socket.SHUT_WR)\nsock.makefile().read()")
    assert [part[:3] for part in said.split("HTTP/1.1 ")[1:]] == ["200", "200", "403"]
    assert len(origins.seen) == 2


def test_the_value_goes_only_into_its_place(world, agent, origins):
    source = """
        key, headers = os.environ['KEY'], {**BEARER, 'X-Note': TOKEN}
        path = f'/{TOKEN}?key={key}&note={key}&token={TOKEN}'
        TOKEN, key, ask(https('api.test'), 'POST', path, headers, TOKEN)
    """
    token, key, (status, text) = agent("granted", source)
    [seen] = origins.seen
    assert (seen.path, seen.headers["X-Note"]) == (f"/{token}", token)
    assert dict(seen.query) == {"key": world.key, "note": key, "token": token}
    assert status == 200 and hashlib.sha256(token.encode()).hexdigest() in text
    assert world.secret not in text and "odd" not in text


def test_a_body_that_mentions_a_placeholder_passes_for_any_call(agent):
    token, (status, text) = agent("plain", "TOKEN, ask(https('api.test'), 'POST', '/', {}, TOKEN)")
    assert status == 200 and hashlib.sha256(token.encode()).hexdigest() in text


@pytest.mark.parametrize("path", ["/", "/drip", "/?coding=gzip"])
@pytest.mark.parametrize("how", ['-H "Authorization: Bearer $TOKEN"', "-u ada:$TOKEN"])
def test_replies_are_masked(world, agent, origins, path, how):
    said = agent.sh("granted", f"curl -sSi --compressed {how} 'https://api.test{path}'")
    given = origins.seen[0].headers["Authorization"]
    assert world.secret in origins.credentials()[0]
    assert said.startswith("HTTP/1.1 200") and given.split()[0] in said and "curl:" not in said
    assert given[-18:-4] not in said and "alt-svc" not in said.lower()


def test_a_reply_that_cannot_be_masked_is_withheld(agent):
    status, text = agent("granted", "ask(https('api.test'), path='/?coding=br')")
    assert status == 502 and "masked" in text


def test_a_redirect_to_another_origin_carries_no_value(world, agent, origins):
    command = 'curl -sS --location-trusted -H "Authorization: Bearer $TOKEN" '
    agent.sh("granted", command + "https://api.test/away?to=https://other.test/")
    token = agent(None, "TOKEN")
    assert origins.credentials() == [f"Bearer {world.secret}", f"Bearer {token}"]
    assert (origins.seen[1].host, origins.seen[1].path) == ("other.test", f"/{token}")


def test_a_stream_arrives_as_it_is_sent(agent, origins):
    start = "c = https('api.test'); c.request('GET', '/stream', None, BEARER); r = c.getresponse()"
    assert agent("granted", f"{start}\nr.read1().decode()") == "data: one\n\n"
    origins.go_on.set()
    assert agent(None, "r.read().decode()") == "data: two\n\n"


@pytest.mark.parametrize(
    "upload",
    [
        "ask(https('api.test'), 'PUT', body=bytes(size))[1]",
        "ask(http.client.HTTPConnection('api.test'), 'PUT', body=bytes(size))[1]",
        "sh(f'head -c {size} /dev/zero | curl -sS -T - https://api.test/')",
        r"raw(socket.create_connection(('api.test', 80)), f'PUT / HTTP/1.1\r\nHost: api.test\r\n"
        r"Content-Length: {size}\r\n\r\n' + '\0' * size)[1]",
    ],
    ids=["tls", "one blocking write", "chunked", "with its head in one write"],
)
def test_a_large_upload_arrives_whole(agent, upload):
    size = 40_000_000
    said = agent("granted", f"size = {size}\n{upload}")
    assert f" {size} {hashlib.sha256(bytes(size)).hexdigest()}" in said


def test_an_early_reply_gets_past_an_upload(agent):
    said = agent("granted", "ask(https('api.test'), 'PUT', '/early', body=bytes(20_000_000))")
    assert said == [401, "not without a login"]


def test_memory_stays_level_over_a_download(agent):
    def peak():
        status = Path(f"/proc/{agent.proxy()}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) << 10

    Path(f"/proc/{agent.proxy()}/clear_refs").write_text("5")
    before = peak()
    command = "curl -sS 'https://api.test/big?mib=128' | (sleep 0.5; wc -c)"
    assert int(agent.sh("granted", command)) == 128 << 20
    assert peak() - before < 16 << 20


def test_an_origin_that_closes_is_connected_to_again(agent):
    source = "c = https('api.test')\n[ask(c, path=path)[0] for path in ('/', '/last', '/')]"
    assert agent("granted", source) == [200] * 3


def test_an_origin_with_a_bad_certificate_gets_no_request(agent, origins, standing):
    status, text = agent("granted", "ask(https('bad.test'))")
    assert status == 502 and "certificate of bad.test is not trusted" in text
    assert not origins.seen
    assert [e["outcome"] for e in standing.events(op="http", host="bad.test")] == ["failed"]


def test_a_name_is_reached_by_whichever_address_answers(agent):
    assert agent("granted", "ask(https('down.test'))")[0] == 502
    assert agent("granted", "ask(https('six.test'))")[0] == 200
    dual = GET.replace("api", "dual")
    assert agent("granted", f"raw(tls('127.0.1.9', 'dual.test'), f'{dual}')")[0] == 200


@pytest.mark.parametrize(
    ("tool", "method", "path", "headers", "status"),
    [
        ("reader", "GET", "/docs/a/../b", {}, 200),
        ("reader", "GET", "/docs/../admin", {}, 403),
        ("reader", "GET", "/docs/%2e%2e/admin", {}, 403),
        ("reader", "POST", "/docs/a", {}, 403),
        ("reader", "GET", "/docs/a", {"X-HTTP-Method-Override": "DELETE"}, 403),
        ("reader", "GET", "/docs/a?_method=DELETE", {}, 403),
        ("reader", "GET", "https://other.test/docs/a", {"Host": "rules.test"}, 403),
        ("reader", "CONNECT", "other.test:443", {}, 405),
        ("plain", "POST", "/docs/b", {}, 200),
        ("plain", "DELETE", "/a", {}, 403),
        ("plain", "DELETE", "/a", {"Host": "RULES.test.:443"}, 403),
    ],
)
def test_http_rules(agent, origins, tool, method, path, headers, status):
    assert agent(tool, f"ask(https('rules.test'), {method!r}, {path!r}, {headers})")[0] == status
    assert [each.raw_path for each in origins.seen] == (["/docs/b"] if status == 200 else [])


@pytest.mark.parametrize(
    ("address", "name", "host", "status"),
    [
        ("127.0.1.2", "rules.test", "rules.test", 200),
        ("127.0.1.2", "beside-rules.test", "beside-rules.test", 200),
        ("127.0.1.2", "beside-rules.test", "rules.test", 403),
        ("127.0.1.2", "rules.test", "beside-rules.test", 403),
        ("127.0.1.2", "rules.test", "rules.test:8443", 403),
        ("127.0.1.2", "api.test", "api.test", 403),
    ],
)
def test_host_sni_and_address_must_agree(agent, origins, address, name, host, status):
    request = rf"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"
    assert agent("granted", f"raw(tls({address!r}, {name!r}), '{request}')")[0] == status
    assert len(origins.seen) == (status == 200)


def test_a_forbid_holds_for_a_client_that_knows_the_address(world, agent, origins):
    until(lambda: "dns.test" in world.names.names)
    command = "curl -sS --resolve dns.test:443:127.0.1.5 https://dns.test/ -X "
    assert "forbidden" in agent.sh("plain", command + "DELETE")
    assert "forbidden" in agent.sh("plain", "curl -sSk https://127.0.1.5/ -X DELETE")
    assert not origins.seen
    assert agent.sh("plain", command + "PUT").startswith("/ 0 ")


def test_hosts_that_no_rule_names_show_their_own_certificates(agent):
    issuer = "str(tls({0!r}, {0!r}).getpeercert()['issuer'])"
    assert "agentwatch run" in agent("granted", issuer.format("api.test"))
    for host in ("other.test", "beside-api.test"):
        assert "origin roots" in agent("granted", issuer.format(host))


@pytest.mark.guest
def test_quic_cannot_go_around(world, agent):
    server = world.box.host.socket(socket.AF_INET, socket.SOCK_DGRAM)
    server.bind(("0.0.0.0", 443))
    make = "udp = socket.socket(type=socket.SOCK_DGRAM)\n"
    for send in (
        "udp.sendto(b'named', (HOST, 443))",
        "udp.connect((HOST, 443)) or udp.send(b'named')",
    ):
        assert "PermissionError" in agent("plain", make + send.replace("HOST", "'rules.test'"))
    assert agent("plain", make + "udp.sendto(b'free', ('other.test', 443))") == 4
    assert server.recv(100) == b"free"


def test_no_upgrade_but_a_websockets_is_passed_on(agent, origins):
    assert agent.sh("granted", "curl -sS --http2 http://api.test/").startswith("/ 0 ")
    assert "Upgrade" not in origins.seen[0].headers


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (r"'GARBAGE\r\n'", 400),
        (r"'\0\1\2'", 400),
        (r"'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n'", 505),
        (r"'GET / HTTP/1.1\r\n\r\n'", 400),
        (r"'GET / HTTP/1.1\r\nHost: api.test\r\nHost: other.test\r\n\r\n'", 400),
        (r"'GET / HTTP/1.1\r\nHost: a@api.test\r\n\r\n'", 400),
        (r"'GET / HTTP/1.1\r\nHost: \xff\r\n\r\n'", 400),
        (r"'GET /#a HTTP/1.1\r\nHost: api.test\r\n\r\n'", 400),
        (r"'GET /' + 'a' * 70000", 431),
        (r"'GET / HTTP/1.1\r\nHost: api.test\r\nA: ' + 'a' * 3000000 + '\r\n\r\n'", 431),
        (r"'PUT / HTTP/1.1\r\nHost: api.test\r\nContent-Length: -1\r\n\r\n'", 400),
        (r"'PUT / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n'", 400),
        (
            r"'PUT / HTTP/1.1\r\nHost: api.test\r\nContent-Length: 1\r\n"
            r"Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n'",
            400,
        ),
    ],
)
def test_malformed_and_oversized_requests_are_refused(agent, origins, request_, status):
    assert agent("granted", f"raw(tls('api.test', 'api.test'), {request_})")[0] == status
    assert not origins.seen


def test_the_proxy_has_no_rights_and_serves_no_stranger(world, agent, origins):
    status = Path(f"/proc/{agent.proxy()}/status").read_text()
    assert "Uid:\t65534\t65534\t65534" in status and "CapPrm:\t0000000000000000" in status
    table = Path(f"/proc/{agent.proxy()}/net/tcp").read_text().splitlines()[1:]
    own = open_in(agent.proxy())
    rows = [row for row in map(str.split, table) if f"socket:[{row[9]}]" in own]
    [port] = [int(row[1][-4:], 16) for row in rows if row[3] == "0A"]
    stranger = world.box.host.socket()
    stranger.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    stranger.connect(("127.0.0.1", port))
    assert stranger.recv(100).startswith(b"HTTP/1.1 403")
    assert (
        agent("plain", f"raw(socket.create_connection(('127.0.0.1', {port})), f'{GET}')")[0] == 403
    )


def test_connections_are_recorded_and_counted_under_their_real_destination(agent, standing):
    agent("reader", "ask(https('rules.test'), path='/docs/a', headers={}, body=bytes(100_000))")
    call = standing.calls()[-1]["id"]
    [event] = standing.events(op="connect", call=call, port=443)
    assert (event["host"], event["address"]) == ("rules.test", "127.0.1.2")
    [row] = standing.listing("destinations", "--call", call)
    assert (row["host"], row["address"], row["port"]) == ("rules.test", "127.0.1.2", 443)
    assert 100_000 < row["bytes_sent"] < 110_000 and row["connections"] == 1


def test_the_authority_is_trusted_only_inside_the_run(world, agent):
    bundle = Path("/etc/ssl/certs/ca-certificates.crt")
    inside = agent(None, f"open('{bundle}').read()")
    outside = world.box.host.do(bundle.read_text)
    assert inside.count("BEGIN CERT") == len(set(outside.split("-----BEGIN CERT")[1:])) + 1
    assert "PRIVATE" not in agent.sh(None, "cat /run/agentwatch/python/trust/*.crt")
