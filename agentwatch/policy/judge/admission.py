"""All that decides a call before it begins. The daemon, the gateway and `simulate` share it."""

import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypedDict

from agentwatch.policy.judge import gate
from agentwatch.policy.judge.circumstances import UNKNOWN, Circumstances
from agentwatch.policy.judge.gate import GateDecision
from agentwatch.policy.judge.profile import Literals, Profile
from agentwatch.policy.judge.rulebook import Rulebook, role_name
from agentwatch.records.call import Decision, Signal


class CallRequest(NamedTuple):
    tool: str
    role: str | None
    args: dict[str, Any]
    source_sha256: str | None = None
    from_model: bool = False  # a gateway has it as the model spelt it, before any framework
    flaw: str | None = None  # why it cannot be read as a call, which blocks it
    passed: Collection[str] = ()  # arguments of a stored call that are masked


class Screening(NamedTuple):
    """What a look at a call's arguments found."""

    signals: Sequence[Signal] = ()
    block: str | None = None  # why the call must not run
    labels: tuple[str, ...] = ()  # those that its arguments carry, to pass on like its `taints`


class _Clamped(TypedDict, total=False):
    constrained_args: dict[str, Any]


class AdmittedFields(_Clamped):
    """The part of a call's record that its admission settles. It is redacted."""

    tool: str
    role: str | None
    args: dict[str, Any]
    decision: Decision
    reason: str
    policy_sha256: str
    taints: list[str]
    refuses: list[str]


@dataclass(slots=True)
class Admission:
    """It is also a `Standing`. In audit mode the decision is the same, and nothing follows."""

    rulebook: Rulebook[Profile]
    request: CallRequest
    audit: bool
    gate: GateDecision
    screening: Screening
    decision: Decision
    reason: str  # redacted
    approver: str | None = None

    @property
    def profile(self) -> Profile:
        return self.gate.profile

    @property
    def literals(self) -> Literals:
        return self.gate.literals

    @property
    def limit(self) -> None:
        return None

    @property
    def blocked(self) -> bool:
        return self.decision == "block" and not self.audit

    @property
    def wait(self) -> float | None:
        """For how many seconds it may wait for a person. None if it need not."""
        return None if self.audit or self.approver or self.blocked else self.gate.approval

    @property
    def clamped(self) -> dict[str, Any] | None:
        """The arguments that the tool must get in place of those asked for."""
        return self.gate.args if self.decision == "constrain" and not self.audit else None

    @property
    def labels(self) -> list[str]:
        """Those that the files it writes, and its result, will carry."""
        return list(dict.fromkeys((*self.gate.taints, *self.screening.labels)))

    def approved_by(self, approver: str) -> "Admission":
        """For a call that a person has let through already. That lifts no block."""
        if self.decision == "block":
            return self
        return replace(self, approver=approver, reason=f"{self.reason}; approved by {approver}")

    def refused(self, reason: str) -> "Admission":
        return replace(self, decision="block", reason=reason)

    def asking(self, reason: str, timeout: float) -> "Admission":
        """For a call that needs a person, though its tool has no `approval`."""
        return replace(self, gate=self.gate._replace(approval=timeout), reason=reason)

    def objection_now(self, circumstances: Circumstances) -> str | None:
        """For a call that has waited for a person, while its session went on."""
        bound, scope, request = self.rulebook.bound, self.profile.scopes[-1], self.request
        role, args = role_name(request.role), self.gate.args
        said = gate.review(bound, scope, request.tool, role, args, circumstances)
        return said.objection and self.rulebook.redact(said.objection)

    def fields(self) -> AdmittedFields:
        redact, request = self.rulebook.redact, self.request
        fields: AdmittedFields = {
            "tool": request.tool,
            "role": request.role,
            "args": redact(request.args),
            "decision": self.decision,
            "reason": self.reason,
            "policy_sha256": self.rulebook.sha256,
            "taints": self.labels,
            "refuses": list(self.gate.refuses),
        }
        if self.decision == "constrain":
            fields["constrained_args"] = redact(self.gate.args)
        return fields


def admit(
    rulebook: Rulebook[Profile],
    request: CallRequest,
    *,
    resolve: Callable[[str], str],
    screen: Callable[[Collection[str]], Screening] = lambda refuses: Screening(),
    audit: bool = False,
    circumstances: Circumstances = UNKNOWN,
) -> Admission:
    """`resolve` finds the real path of an argument. `screen` takes the labels that are refused."""
    tool, role, args, source, from_model, flaw, passed = request
    gated = gate.decide(
        rulebook,
        tool,
        role,
        args,
        resolve=resolve,
        source_sha256=source,
        passed=passed,
        circumstances=circumstances,
    )
    screening = screen(gated.refuses)
    objection = flaw
    if not objection and gated.decision != "block":
        objection = screening.block or (_posing(rulebook, tool) if from_model else None)
    decision: Decision = "block" if objection else gated.decision
    reason = rulebook.redact(objection or gated.reason)
    return Admission(rulebook, request, audit, gated, screening, decision, reason)


def _posing(rulebook: Rulebook[Profile], tool: str) -> str | None:
    """CrewAI runs `refund` for "Refund", which `unknown_tools: allow` would leave unchecked."""
    if tool in rulebook.bound.tools:
        return None
    letters = _letters(tool)
    listed = next((name for name in rulebook.bound.tools if _letters(name) == letters), None)
    return listed and f"its name is another spelling of {listed!r}"


def _letters(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).lower()
    return "".join(char for char in plain if char.isascii() and char.isalnum()) or name
