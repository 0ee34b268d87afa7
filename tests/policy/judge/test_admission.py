import os

import pytest

from agentwatch.policy.judge.admission import CallRequest, Screening, admit

POLICY = """
unknown_tools: allow
tools:
  refund:
    args: {amount: {max: 10, otherwise: constrain}}
    approval: {timeout: 1m}
    taints: [money]
    refuses: [web]
"""


@pytest.fixture
def ask(bench):
    compiled = bench.compile(POLICY)

    def ask(tool="refund", amount=1, audit=False, screening=None, **request):
        return admit(
            compiled,
            CallRequest(tool, None, {"amount": amount}, **request),
            resolve=os.path.realpath,
            screen=lambda refuses: screening or Screening(),
            audit=audit,
        )

    return ask


def consequences(admission):
    return admission.decision, admission.blocked, admission.wait, admission.clamped


def test_audit_mode_keeps_the_decision_and_drops_its_consequences(ask):
    assert consequences(ask(amount=99)) == ("constrain", False, 60, {"amount": 10})
    assert consequences(ask(amount=99, audit=True)) == ("constrain", False, None, None)
    assert consequences(ask(flaw="not JSON")) == ("block", True, None, None)
    assert consequences(ask(flaw="not JSON", audit=True)) == ("block", False, None, None)


def test_an_earlier_approval_ends_the_wait_and_lifts_no_block(ask):
    assert consequences(ask().approved_by("ann")) == ("allow", False, None, None)
    blocked = ask(screening=Screening(block="it carries web")).approved_by("ann")
    assert (blocked.blocked, blocked.reason, blocked.approver) == (True, "it carries web", None)


def test_labels_of_arguments_join_the_tools_own(ask):
    assert ask(screening=Screening(labels=("mail", "money"))).labels == ["money", "mail"]


def test_only_a_models_spelling_can_pose_as_a_listed_tool(ask):
    assert ask("Refund", from_model=True).reason == "its name is another spelling of 'refund'"
    assert ask("Refund").decision == ask("other", from_model=True).decision == "allow"
