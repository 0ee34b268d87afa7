"""`user`, `session` and `history` in conditions, and the settings that came with them."""

import pytest

from agentwatch.authoring import expect, explain
from agentwatch.policy.language import load
from agentwatch.policy.mistakes import PolicyError


def waits(bench, role=None, user=None, **args):
    return explain.decide(bench.compiled, "t", role, args, explain.supposing(None, user, [])).wait


def test_cases_take_a_user_a_session_and_a_history(bench):
    text = """
        tools:
          refund:
            when:
              - 'history.filter(h, h.decision != "block").map(h, h.count).sum() < 5'
              - 'session != "closed"'
            approval: {when: 'user != "ada"'}
        expect:
          - {tool: refund, user: ada, verdict: allow}
          - {tool: refund, verdict: wait}
          - {tool: refund, session: closed, verdict: block}
          - {tool: refund, history: [{tool: b, count: 4}, {tool: b, decision: block}],
             verdict: allow}
          - {tool: refund, history: [a, a, {tool: b, role: r, count: 3}], verdict: block}
          - {tool: refund, user: ada, verdict: wait}
    """
    found = expect.results(bench.load(text).policy.expect, bench.compile(text), bench.machine())
    assert [case.holds for case in found] == [True] * 5 + [False]


def test_a_call_waits_if_any_file_or_role_says_so_or_cannot_tell(bench):
    bench.write("base.yaml", "tools: {t: {approval: {when: 'args.n > 9 // large', timeout: 1m}}}")
    text = """
        extends: [base.yaml]
        tools:
          t:
            approval: {when: 'user == "new"'}
            roles: {Clerk: {}, Intern: {approval: true}, Guest: {approval: {when: args.n > 1}}}
    """
    bench.compile(text)
    assert waits(bench, "Clerk", n=2) is waits(bench, "Guest", n=1) is None
    assert waits(bench, "Clerk", n=10) == waits(bench, "Clerk", "new", n=1) == 60
    assert waits(bench, "Clerk") == waits(bench, "Intern", n=1) == waits(bench, "Guest", n=2) == 60
    document = bench.load(text)
    assert load.load_text(document.text, "stored", "/").sha256 == document.sha256


def test_a_tools_own_setting_for_results_counts_and_a_bases_no_stays(bench):
    bench.write("base.yaml", "tools: {secret: {store_results: false}}")
    text = """
        extends: [base.yaml]
        store_results: true
        tools: {secret: {store_results: true}, plain: {}, big: {store_results: {max_size: 32KiB}}}
    """
    for document in (bench.load(text).text, text):
        sizes = map(bench.compile(document).result_size, ("secret", "plain", "big", "unlisted"))
        assert list(sizes) == [0, 4096, 32768, 4096]
    assert bench.compile("version: 1").stored_result("t", "text") == {}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("store_results: {max_size: 1MB}", "at most 32KiB"),
        ("store_results: 4KiB", "such as {max_size: 16KiB}"),
        ("tools: {t: {approval: {when: [a, b]}}}", "takes one condition"),
        ("tools: {t: {approval: {when: histroy}}}", "not valid CEL over"),
        ("rego: gate.rego", "write {file: gate.rego}"),
        ("rego: {}", "either a `file` or the `url`"),
        ("rego: {file: missing.rego}", "missing.rego: cannot read"),
        ("rego: {url: 'localhost:8181'}", "no URL of a server"),
        ("rego: {url: 'http://ada:pw@localhost'}", "with a password"),
    ],
)
def test_a_mistake_is_named_with_its_line(bench, text, said):
    with pytest.raises(PolicyError, match=r"^p\.yaml:1: ") as caught:
        bench.load(text)
    assert said in str(caught.value)
