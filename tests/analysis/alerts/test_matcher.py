"""The rules' language, on made-up events. tests/behaviour/test_alerts.py has real ones."""

import gc
import itertools
import sys

import pytest

from agentwatch.analysis.alerts import downloads, remembering
from agentwatch.analysis.alerts import matcher as limits
from agentwatch.analysis.alerts.matcher import AlertMatcher
from agentwatch.analysis.alerts.sightings import Sighting
from agentwatch.policy.bound import Bound
from agentwatch.store.write.event_row import Actor
from tests.support import records

PUBLIC = {"address": "93.184.216.34", "port": 443, "host": "api.example.com"}


class Play:
    def __init__(self, bench, rules, extends=""):
        self._bench, self._clock = bench, itertools.count(records.START, 1000)
        self.matcher = AlertMatcher(self.bind(rules, extends), lambda address: ((), False), True)

    def bind(self, rules, extends=""):
        bound = self._bench.compile(f"{{extends: [{extends}], alerts: {{{rules}}}}}").bound
        return Bound.from_json(bound.to_json()).alerts

    def row(self, op, path=None, call=1, breach=False, **extra):
        who = {name: extra.pop(name) for name in ("program", "pid") if name in extra}
        if "new_path" in extra:
            extra["new_path"] = str(self._bench.work / extra["new_path"])
        make, path = records.breach if breach else records.event, path and self._bench.work / path
        fields = {"op": op, "call": call, "time": next(self._clock), "extra": extra or None}
        return make(path and str(path), **fields, **who)

    def did(self, *what, **how):
        """The names of the alerts that this raises."""
        self.matcher.events([self.row(*what, **how)])
        return self._raised()

    def sent(self, call=1, **place):
        actor = Actor(1, call, 100, 0, 0, "/usr/bin/curl")
        self.matcher.sent(Sighting(next(self._clock), actor, "send", **PUBLIC | place))
        return self._raised()

    def _raised(self):
        self.last = self.matcher.take()
        return [alert.rule.name for alert in self.last]


@pytest.mark.parametrize(
    ("step", "miss", "hit"),
    [
        ("read: [./a]", ("read", "ab"), ("read", "a/b")),
        ("read: {path: '**/*.db', except: '**/t.db'}", ("read", "t.db"), ("read", "x/u.db")),
        ("read: '**/*.db', except: ./x", ("read", "x/u.db"), ("read", "\udcff\n.db")),
        ("write: ./a", ("read", "a"), ("attr", "a")),
        ("write: ./a", ("mkdir", "b"), ("rename", "b", {"new_path": "a"})),
        ("delete: ./a", ("write", "a"), ("delete", "a/b")),
        ("exec: ./bin", ("read", "bin/x"), ("exec", "bin/x", {"argv": ["x"]})),
        (
            "exec: {program: ./git, args: [['**', push, '**']]}",
            ("exec", "git", {"argv": ["git", "pushy"]}),
            ("exec", "git", {"argv": ["git", "-C", ".", "push"]}),
        ),
        (
            "connect: public",
            ("connect", None, {"address": "10.0.0.1", "port": 443}),
            ("connect", None, PUBLIC),
        ),
        (
            "connect: {target: any, except: '*.example.com'}",
            ("connect", None, PUBLIC),
            ("connect", None, PUBLIC | {"host": "example.org"}),
        ),
        ("connect: any", ("connect", None, PUBLIC | {"port": 0}), ("connect", None, PUBLIC)),
        ("connect: 'unix:./s'", ("read", "s"), ("connect", "s")),
        (
            "listen: 'any:80'",
            ("listen", None, {"address": "0.0.0.0", "port": 81}),
            ("listen", None, {"address": "::", "port": 80}),
        ),
        ("read: ./a, by: 'pyth*'", ("read", "a", {"program": "/bin/cat"}), ("read", "a")),
        ("read: ./a, not_by: cat", ("read", "a", {"program": "/bin/cat"}), ("read", "a")),
        ("read: ./a, tools: 'sh*'", ("read", "a", {"call": 0}), ("read", "a")),
        ("read: ./a", ("read", "a", {"breach": True}), ("read", "a")),
        (
            "read: '${tmp}/*.sh'",
            ("read", "/tmp/a.sh"),
            ("read", "/tmp/a.sh", {"temporary": "/tmp"}),
        ),
    ],
)
def test_a_rule_on_one_action(bench, step, miss, hit):
    play = Play(bench, f"rule: {{then: {{{step}}}}}")
    play.matcher.began(1, "shell", 100)
    results = [play.did(*each[:2], **dict(*each[2:])) for each in (miss, hit, hit)]
    assert results == [[], ["rule"], []]


def test_the_order_and_the_extent_of_two_steps(bench):
    steps = "after: {read: '**/*.key'}, then: {connect: public}"
    play = Play(bench, f"call: {{{steps}}}, run: {{{steps}, within: run}}")
    assert play.did("connect", **PUBLIC) == play.did("read", "a.key") == []
    assert play.did("connect", call=2, **PUBLIC) == ["run"]
    assert play.did("connect", **PUBLIC) == ["call", "run"]
    assert play.last[0].summary(str(bench.work)) == (
        "read ./a.key, then connected to api.example.com:443"
    )


def test_an_action_does_not_follow_itself(bench):
    play = Play(bench, "twice: {after: {read: ./a}, then: {read: ./a}}")
    assert [play.did("read", "a"), play.did("read", "a")] == [[], ["twice"]]


def test_outside_calls_each_target_counts_up_to_a_limit(bench):
    play = Play(bench, "rule: {then: {read: ./a}}")
    found = [play.did("read", f"a/{number // 2}", call=0) for number in range(100)]
    assert found[:4] == [["rule"], [], ["rule"], []]
    assert sum(map(len, found)) == limits.MOST_OUTSIDE_CALLS


def test_a_copy_is_followed_within_one_batch(bench):
    play = Play(bench, "", "builtin:alerts")
    steps = [("read", "id_rsa", 1), ("write", "a", 1), ("read", "a", 2), ("write", "b", 2)]
    play.matcher.events([play.row(*step) for step in (*steps, ("read", "b", 3))])
    assert (play.sent(call=4), play.sent(call=3)) == ([], ["key sent"])
    assert play.last[0].summary(str(bench.work)) == (
        "read ./id_rsa and its copy ./b, then sent data to api.example.com:443"
    )


def test_which_names_are_taken_for_keys(bench):
    keys = "secrets/deploy-key.txt a/deploy_key id_ed25519_ci tls.key ec2.pem ca-key.pem id_rsa.bak"
    others = "monkey.txt id_rsa.pub cacert.pem public_key.pem deploy_key.py node_modules/a/t.key"
    others += " .local/share/crewai/credentials/secret.key /usr/bin/apt-key"
    play, found = Play(bench, "", "builtin:alerts"), []
    for call, name in enumerate(f"{keys} {others}".split(), 1):
        play.did("read", name, call)
        found += [name] * len(play.sent(call))
    assert found == keys.split()


def test_a_private_key_in_an_argument_counts_as_read(bench):
    play = Play(bench, "", "builtin:alerts")
    for call, what in (1, "a bearer token"), (2, "a private key"):
        signal = {"kind": "secret_in_arguments", "detail": f"argument 'text' holds {what}"}
        play.matcher.signalled(Actor(1, call, 100, 0, 0, None), records.START, [signal])
        play.did("write", f"copy{call}", call=call)
        play.did("read", f"copy{call}", call=call + 2)
    assert (play.sent(call=3), play.sent(call=4)) == ([], ["key sent"])


@pytest.mark.parametrize(("caller", "raised"), [(100, []), (200, []), (None, ["key sent"])])
def test_a_key_read_outside_calls_counts_only_if_no_call_follows(bench, caller, raised):
    play = Play(bench, "", "builtin:alerts")
    assert play.did("read", "own.key", 0) == play.did("write", "log", 0) == play.sent(0) == []
    if caller:
        play.matcher.began(1, "fetch", caller)
        assert play.did("read", "log") == play.sent() == []
    assert play.did("exit", None, 0, exit_code=0) + play.sent(0) == raised


def test_the_orchestrators_own_key_does_not_hide_another(bench):
    play = Play(bench, "", "builtin:alerts")
    play.did("read", "own.key", 0)
    play.matcher.began(1, "fetch", 100)
    play.did("read", "deploy.key", 0, pid=101, program="/usr/bin/cat")
    assert play.sent(0) == ["key sent"] and play.last[0].steps[0].path.endswith("/deploy.key")


def test_a_reload_keeps_what_an_unchanged_rule_has_seen(bench):
    rule = "{}: {{after: {{read: {}}}, then: {{send: any}}, severity: {}}}"
    play = Play(bench, f"{rule.format('same', './a', 'low')}, {rule.format('other', '.', 'low')}")
    play.did("read", "a")
    changed = f"\n {rule.format('same', './a', 'high')}, {rule.format('other', './b', 'low')}"
    play.matcher.set_alerts(play.bind(changed))
    assert play.sent() == ["same"] and play.last[0].rule.severity == "high"


def size_of(root):
    """Of all the data that it holds."""
    seen, waiting = {}, [root]
    while waiting:
        if id(each := waiting.pop()) not in seen and not callable(each):
            seen[id(each)] = sys.getsizeof(each)
            waiting += [*gc.get_referents(each), *(each if isinstance(each, dict) else ())]
    return sum(seen.values())


def test_memory_levels_off(bench, monkeypatch):
    monkeypatch.setattr(limits, "CALLS", 64)
    monkeypatch.setattr(remembering, "FILES", 64)
    monkeypatch.setattr(downloads, "_PROCESSES", 64)
    play, sizes = Play(bench, "", "builtin:alerts"), []
    curl = {"program": "/usr/bin/curl"}
    for call in range(1, 601):
        play.matcher.began(call, "tool", call)
        play.did("exec", "/usr/bin/curl", call, argv=["curl"], pid=call, **curl)
        play.did("connect", None, call, pid=call, **curl, **PUBLIC)
        play.did("read", f"{call}/a.key", call, pid=call, **curl)
        play.did("write", f"{call}/copy", call, pid=call, **curl)
        assert play.sent(call) == ["key sent"]
        if call % 300 == 0:
            sizes.append(size_of(play.matcher))
    assert sizes[1] < 1.1 * sizes[0]
