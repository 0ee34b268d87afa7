import json

import pytest

from tests.support.policies import Bench


@pytest.mark.parametrize(
    ("rule", "matching", "others"),
    [
        ("A.example.", ["a.example:1", "A.EXAMPLE.:443"], ["b.a.example:443", "aa.example:443"]),
        ("*.a.example:443", ["b.a.example:443", "c.b.a.example"], ["a.example", "b.a.example:80"]),
        ("bücher.example", ["xn--bcher-kva.example:443"], ["bucher.example:443"]),
        (
            "10.0.0.0/8:80-90",
            ["10.1.2.3:80", "[::ffff:10.0.0.1]:90"],
            ["10.0.0.1:91", "11.0.0.1:80"],
        ),
        ("[::1]:80", ["[::1]:80", "[::]:80"], ["127.0.0.1:80", "[::1]:81"]),
        ("2001:db8::/32", ["[2001:db8::1]:1"], ["[2001:db9::1]:1"]),
        ("[2001:db8::/32]:443", ["[2001:db8::1]:443"], ["[2001:db8::1]:80"]),
        ("::/0", ["[2001:db8::1]:1", "[::1]:1"], ["192.0.2.1:1"]),
        ("Loopback", ["127.9.9.9:1", "[::1]:1", "0.0.0.0:1", "localhost:1"], ["10.0.0.1:1"]),
        ("localhost:80", ["127.0.0.1:80", "http://localhost/"], ["127.0.0.1:81"]),
        (
            "public:443",
            ["203.0.113.1:443", "a.example"],
            ["169.254.169.254", "[fd00::1]", "localhost"],
        ),
        ("self", ["127.0.0.1:1"], ["203.0.113.1:1"]),
        ("any", ["10.0.0.1:1", "[::1]:1", "a.example:1"], ["unix:/run/a.sock"]),
    ],
)
def test_what_a_target_covers(
    bench: Bench, rule: str, matching: list[str], others: list[str]
) -> None:
    bench.compile(json.dumps({"orchestrator": {"allow": {"connect": [rule]}}}))
    assert [each for each in matching + others if bench.allows("connect", each)] == matching
    assert not bench.allows("listen", matching[0])


def test_the_machines_own_address_is_not_public(bench: Bench) -> None:
    compiled = bench.compile("tools: {a: {allow: {connect: public}}, b: {allow: {connect: self}}}")
    profiles = [compiled.profile(tool, None) for tool in "ab"]
    verdicts = [each.judge_address("connect", "203.0.113.1", 1, own=True) for each in profiles]
    assert [verdict.allowed for verdict in verdicts] == [False, True]


def test_which_names_may_be_looked_up(bench: Bench) -> None:
    bench.compile("""
        everywhere: {forbid: {connect: [bad.example, "half.example:25"]}}
        orchestrator: {allow: {connect: ["a.example:443", 10.0.0.0/8]}}
        tools: {web: {allow: {connect: public}}}
    """)
    names = ["a.example", "half.example", "bad.example"]
    assert [name for name in names if bench.allows("resolve", name)] == names[:1]
    assert [name for name in names if bench.allows("resolve", name, tool="web")] == names[:2]
