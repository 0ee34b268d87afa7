import pytest

from agentwatch.policy.mistakes import PolicyError

POLICY = """
tools:
  t: {args: {n: {max: 3}}, allow: {exec: [{program: ls, args: [[-l]]}]}}
expect:
  - {tool: t, op: exec, target: ls, argv: [-l], verdict: allow}
  - %s
"""


@pytest.mark.parametrize(
    ("case", "failure"),
    [
        ("{tool: t, args: {n: 4}, verdict: block}", None),
        ("{tool: t, op: exec, target: ls, argv: [-a], verdict: breach}", None),
        ("{tool: t, args: {n: 3}, verdict: block}", "a call of `t` should be block but is allow"),
        ("{op: read, target: a, verdict: allow}", "`read a` should be allow but is breach"),
        ("{tool: typo, op: read, target: a, verdict: breach}", "should be breach but is block"),
    ],
)
def test_check_tries_each_case(bench, command, case, failure):
    bench.write("p.yaml", POLICY % case)
    done = command("policy", "check", "p.yaml")
    if failure is None:
        assert (done.exit_code, "2 of 2 cases hold" in done.stdout) == (0, True)
    else:
        assert (done.exit_code, "1 of 2 cases hold" in done.stdout) == (1, True)
        assert done.stdout.startswith("failed: p.yaml:5: ") and failure in done.stdout


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("{verdict: allow}", "give a `tool`"),
        ("{op: read, verdict: breach}", "both `op` and `target`"),
        ("{role: R, op: read, target: a, verdict: breach}", "name its `tool`"),
        ("{tool: t, verdict: breach}", "only an action"),
        ("{op: read, target: a, verdict: log}", "a decision on a call"),
        ("{op: raed, target: a, verdict: breach}", "did you mean `read`"),
    ],
)
def test_a_case_that_asks_nothing_clear_is_an_error(bench, command, case, message):
    bench.write("p.yaml", POLICY % case)
    with pytest.raises(PolicyError, match=f"^p.yaml:5: expect: .*{message}"):
        command("policy", "check", "p.yaml")
