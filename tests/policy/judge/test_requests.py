import json

import pytest

from agentwatch.policy.binding.bind import bind
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.bound import Bound
from agentwatch.policy.judge import requests
from agentwatch.policy.judge.actions import AddressUse
from agentwatch.policy.judge.rulebook import rulebook_of
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge
from agentwatch.policy.language.load import load_text
from agentwatch.policy.mistakes import PolicyError

POLICY = """
secrets:
  TOKEN: {send_to: ["https://api.test"]}
  MAPS: {send_to: ["https://*.maps.test:8443"], query: key}
everywhere:
  forbid: {http: ["DELETE https://api.test/**", "* https://api.test/admin/**"]}
tools:
  issue:
    allow:
      secrets: [TOKEN]
      http: ["POST https://api.test/repos/acme/*/issues", "GET https://api.test/p/a%2Fb"]
  wide:
    allow: {connect: [api.test:443, other.test:443], secrets: [MAPS]}
  none:
"""


def bound_of(text):
    machine = Machine(cwd="/", logical_cwd="/", home="/", path="/usr/bin", uid=0, gid=0)
    bound = bind(load_text(text, "p.yaml", "/"), machine)
    return Bound.from_json(json.loads(json.dumps(bound.to_json())))


@pytest.fixture(scope="module")
def book():
    return rulebook_of(bound_of(POLICY))


def grants(book, *tools):
    return [Grant(book.profile(tool, None)) for tool in tools]


def said(book, tools, line, secrets=(), **where):
    use = requests.request(*line.split(), **where)
    verdict = requests.judge_request(grants(book, *tools.split()), use, secrets)
    return "allowed" if verdict.allowed else "forbidden" if verdict.forbidden else "ungranted"


@pytest.mark.parametrize(
    ("tools", "line", "expected"),
    [
        ("issue", "POST https://api.test/repos/acme/x/issues?a=/../b", "allowed"),
        ("issue", "POST https://API.test.:443/repos/./acme/%78/y/../issues/", "allowed"),
        ("issue", "GET https://api.test/p/a%2fb", "allowed"),
        ("issue", "GET https://api.test/p/a/b", "ungranted"),
        ("issue", "GET https://api.test/repos/acme/x/issues", "ungranted"),
        ("issue", "POST http://api.test:443/repos/acme/x/issues", "ungranted"),
        ("issue", "POST https://api.test/repos/acme/x/y/issues", "ungranted"),
        ("issue", "POST https://api.test/repos/acme/%2e%2E/issues", "ungranted"),
        ("issue", "POST https://api.test/repos/acme/..%2Fevil%2Fx/issues", "ungranted"),
        ("issue", "POST https://api.test/repos/acme/..;/issues", "ungranted"),
        ("issue", "POST https://api.test/repos/acme/..\\evil/issues", "ungranted"),
        ("issue", "POST https://api.test/repos/acme/%252e%252e/issues", "ungranted"),
        ("issue none", "POST https://api.test/repos/acme/x/issues", "ungranted"),
        ("none", "GET https://api.test/", "ungranted"),
        ("wide", "PUT https://api.test/anything", "allowed"),
        ("wide", "delete https://api.test", "forbidden"),
        ("wide", "DELETE https://other.test/", "allowed"),
        ("wide", "GET https://api.test/administer", "allowed"),
        *(
            ("wide", f"GET https://api.test{path}", "forbidden")
            for path in ("/admin", "//ADMIN/", "/x/../%61dmin", "/admin;x/y", "/admin%2Fy")
        ),
    ],
)
def test_a_request_is_judged_in_every_reading_of_its_path(book, tools, line, expected):
    assert said(book, tools, line) == expected


def test_a_forbid_holds_for_the_address_too(book):
    assert said(book, "wide", "GET https://192.0.2.1/x", names=["api.test"]) == "allowed"
    assert said(book, "wide", "DELETE https://192.0.2.1/x", names=["api.test"]) == "forbidden"


def test_an_http_grant_grants_the_connection(book):
    use = AddressUse("connect", None, 443, ["api.test"])
    assert judge(grants(book, "issue"), use).allowed
    assert not judge(grants(book, "issue"), use._replace(port=80)).allowed
    assert not judge(grants(book, "none"), use).allowed


def test_a_secret_needs_its_grant_and_its_origin(book):
    line = "POST https://api.test/repos/acme/x/issues"
    assert said(book, "issue", line, ["TOKEN"]) == "allowed"
    assert said(book, "wide", line, ["TOKEN"]) == "ungranted"
    assert said(book, "issue wide", line, ["TOKEN"]) == "ungranted"
    assert said(book, "wide", line, ["MAPS"]) == "ungranted"
    maps = requests.request("GET", "https://a.maps.test:8443/").origin
    (secret,) = requests.usable(book.bound, grants(book, "wide"), maps)
    assert (secret.name, secret.header, secret.query) == ("MAPS", None, "key")
    assert not requests.usable(book.bound, grants(book, "wide"), maps._replace(scheme="http"))


def test_a_secret_with_no_value_redirects_nothing(book):
    assert list(map(str, requests.redirected(book.bound, ()))) == ["https://api.test"]
    assert len(requests.redirected(book.bound, ["MAPS"])) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("everywhere: {allow: {http: ['https://a.test/']}}", "a method and a URL"),
        ("everywhere: {allow: {http: ['GTE https://a.test/']}}", "GET"),
        ("everywhere: {allow: {http: ['GET a.test/']}}", "https://"),
        ("everywhere: {allow: {http: ['GET https://a.test/?q=1']}}", "path alone"),
        ("everywhere: {allow: {http: ['GET https://public/']}}", "name one host"),
        ("everywhere: {lift: {http: ['GET https://a.test/']}}", "cannot be lifted"),
        ("everywhere: {allow: {secrets: [A]}}", "top-level `secrets`"),
        ("secrets: {A: {}}", "needs `send_to`"),
        ("secrets: {A: {send_to: 'https://a.test/v1'}}", "more than an origin"),
        ("secrets: {A: {send_to: 'https://a.test', header: X, query: k}}", "one place"),
        ("secrets: {A: {send_to: 'https://a.test', header: Host}}", "cannot carry"),
    ],
)
def test_a_mistake_is_told_with_its_line(text, message):
    with pytest.raises(PolicyError, match=f"p.yaml:1.*{message}"):
        bound_of(text)
