import pytest

from agentwatch import Policy
from agentwatch.policy.mistakes import PolicyError

NC = "{then: {exec: [nc]}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alerts:\n  a:\n    after: {read: x}", "p.yaml:2: the alert `a` has no `then`"),
        ("alerts:\n  a:", "p.yaml:2: the alert `a` has no `then`"),
        ("alerts: {a: {then: {by: cat}}}", "names no action; give one of exec, read"),
        ("alerts: {a: {then: {conect: any}}}", "did you mean `connect`?"),
        ("alerts: {a: {then: {signal: mass_delete}}}", "did you mean `mass_deletion`?"),
        ("alerts: {a: {then: {exec: nc}, severity: critical}}", "`critical` is not a choice"),
        ("alerts: {a: {then: {send: 'unix:./s'}}}", "a Unix socket takes `connect`"),
        ("alerts: {a: {then: {send: 'https://a.example'}}}", "is a URL"),
        ("alerts: {a: {then: {read: '{path}'}}}", "an argument cannot name"),
        ("alerts: {a: {then: {read: x, by: /bin/cat}}}", "the program's name alone"),
        ("alerts: {a: true}", "or false"),
        ("alerts: false", "`NAME: false` turns a built-in one off"),
        (f"alerts: [{NC}]", "give each alert a name"),
        (f"alerts: {{{', '.join(f'a{n}: {NC}' for n in range(129))}}}", "the limit of 128"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_named(bench, text, message):
    with pytest.raises(PolicyError) as caught:
        bench.compile(text)
    assert message in str(caught.value) and str(caught.value).startswith("p.yaml:")


@pytest.mark.parametrize(
    ("rules", "warning"),
    [
        ("key send: false", "no base has it; did you mean `key sent`?"),
        ("a: {then: {exec: nc}, within: run}", "`within` has no effect"),
        ("a: {then: {read: '**/id_[rd]sa'}}", "matches nothing"),
        ("a: {then: {read: x, except: '**/id_[rd]sa'}}", "matches nothing"),
        ("a: {then: {send: internet}}", "is taken for a host name"),
        ("a: {then: {exec: nc, tools: shel}}", "is not under `tools`"),
        ("a: {then: {exec: {program: git, args: [[push, '**']]}}}", "git -C"),
    ],
)
def test_a_rule_that_misleads_gets_a_warning(bench, rules, warning):
    bound = bench.compile(f"extends: [builtin:alerts]\nalerts: {{{rules}}}").bound
    assert [each for each in bound.warnings if warning in each and each.startswith("p.yaml:2: ")]


@pytest.mark.parametrize("extends", ["builtin:alerts, own.yaml", "own.yaml, builtin:alerts"])
def test_a_built_in_alert_can_be_changed(bench, extends):
    changes = "mass deletion: off, key sent: {severity: low, after: {except: ./fixtures}}"
    bench.write("own.yaml", f"alerts: {{{changes}}}")
    usual = bench.load("extends: [builtin:alerts]").policy.alerts
    document = bench.load(f"extends: [{extends}]")
    alerts, step = document.policy.alerts, usual["key sent"].after
    assert usual.keys() - alerts.keys() == {"mass deletion"} and not document.warnings
    assert (alerts["key sent"].severity, alerts["key sent"].after.read) == ("low", step.read)
    assert alerts["key sent"].after.except_ == [*step.except_, "./fixtures"]
    assert bench.load(document.text).sha256 == document.sha256


@pytest.mark.parametrize("own", ["false", "{severity: low}"])
def test_an_alert_of_another_base_stays(bench, own):
    bench.write("base.yaml", f"alerts: {{a: {NC}}}")
    bound = bench.compile(f"extends: [base.yaml]\nalerts: {{a: {own}}}").bound
    assert [(each.name, each.severity) for each in bound.alerts] == [("a", "medium")]
    assert "p.yaml:2: the alert `a` stays as it is at base.yaml:1" in bound.warnings[0]


def test_the_builder_takes_them(bench):
    policy = Policy("builtin:alerts", alerts={"a": {"then": {"exec": "nc"}}, "key sent": False})
    names = bench.load(policy.to_yaml()).policy.alerts
    assert "a" in names and "key sent" not in names
