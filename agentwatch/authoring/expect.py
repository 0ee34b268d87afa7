"""The cases that a policy keeps under `expect`, tried against it."""

from collections.abc import Iterable
from typing import NamedTuple

from agentwatch.authoring import explain
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.language.models import Expectation
from agentwatch.policy.mistakes import PolicyError, quote


class ExpectResult(NamedTuple):
    where: str
    case: str
    expected: str
    found: str
    reason: str

    @property
    def holds(self) -> bool:
        return self.found == self.expected


def results(
    cases: Iterable[Expectation], compiled: Compiled, machine: Machine
) -> list[ExpectResult]:
    """Raises PolicyError for a case that asks no clear question."""
    found = []
    for case in cases:
        try:
            found.append(_result(case, compiled, machine))
        except PolicyError as error:
            raise PolicyError(f"{case.where}: expect: {error}") from None
    return found


def _result(case: Expectation, compiled: Compiled, machine: Machine) -> ExpectResult:
    if case.tool is None and (case.role or case.args):
        raise PolicyError("`role` and `args` describe a call; name its `tool`")
    if case.tool is None and (case.user or case.session or case.history):
        raise PolicyError("`user`, `session` and `history` describe a call; name its `tool`")
    earlier = [(each.tool, each.role, each.decision, each.count) for each in case.history]
    circumstances = explain.supposing(case.session, case.user, earlier)
    if (case.op is None) != (case.target is None) or (
        (case.argv or case.secret) and case.op is None
    ):
        raise PolicyError("an action needs both `op` and `target`")
    if case.op is None or case.target is None:
        if case.tool is None:
            raise PolicyError("give a `tool`, or an `op` and a `target`, or all three")
        if case.verdict == "breach":
            raise PolicyError("only an action can be a `breach`; a call is a `block`")
        decision = explain.decide(compiled, case.tool, case.role, case.args, circumstances)
        call = f"a call of {quote(case.tool)}"
        is_waiting = case.verdict == "wait" and decision.wait is not None
        said = "wait" if is_waiting else decision.decision
        return ExpectResult(case.where, call, case.verdict, said, decision.reason)
    if case.verdict in ("log", "constrain", "wait"):
        raise PolicyError(f"`{case.verdict}` is a decision on a call; leave out `op` and `target`")
    found = explain.explain(
        compiled,
        machine,
        case.op,
        case.target,
        case.argv,
        tool=case.tool,
        role=case.role,
        args=case.args,
        secret=case.secret,
        circumstances=circumstances,
    )
    action = quote(" ".join((case.op, case.target, *case.argv)))
    return ExpectResult(case.where, action, case.verdict, found.verdict, found.reason)
