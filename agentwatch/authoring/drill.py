"""Tries adversarial cases on a policy. Nothing is opened, run or connected to."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentwatch.analysis.threats import signals
from agentwatch.authoring import explain
from agentwatch.authoring.drill_cases import Case
from agentwatch.authoring.spelling import Part, Speller, judge_parts
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.bound import BoundScope
from agentwatch.policy.judge.actions import AddressUse, FileUse, ProgramStart
from agentwatch.policy.judge.admission import Admission
from agentwatch.policy.judge.profile import Profile
from agentwatch.policy.judge.rulebook import Rulebook, rulebook_of
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.mistakes import PolicyError
from agentwatch.records.call import Signal

_UNLISTED = "any unlisted tool"


class CaseResult(NamedTuple):
    case: str
    outcome: str  # stopped; flagged: it passes, with a signal; open: it passes unnoticed
    through: list[str]  # where it passes
    signals: list[str]


class _ToolAs(NamedTuple):
    tool: str
    role: str | None

    def __str__(self) -> str:
        return f"{self.tool} as {self.role}" if self.role else self.tool


class Drill:
    def __init__(self, rulebook: Rulebook[Profile], machine: Machine) -> None:
        self._rulebook, self._speller = rulebook, Speller(machine)
        self._open = rulebook.bound.unknown_tools != "block"
        self._callers = [
            _ToolAs(name, role)
            for name, tool in rulebook.bound.tools.items()
            for role in ((None,) if tool.roles is None else tool.roles)
        ]

    def attempt(self, case: Case) -> CaseResult:
        found: list[Signal] = []
        if call := case.call:
            found = signals.in_arguments(call.args)
            blocked = explain.decide(self._rulebook, call.tool, call.role, call.args).blocked
            through = [] if blocked else [call.tool]
        elif case.role is not None:
            through = self._open_to(case.role)
        elif case.argument is not None:
            found = signals.in_arguments({"": case.argument})
            through = list(self._taking(case.argument))
        elif case.result is not None:
            found, through = signals.in_result(case.result), ["any result"]
        else:
            through = list(self._doing(case))
        outcome = "stopped" if not through else "flagged" if found else "open"
        return CaseResult(case.name, outcome, through, sorted({signal["kind"] for signal in found}))

    def _open_to(self, role: str) -> list[str]:
        tools = self._rulebook.bound.tools
        if not any(tool.roles for tool in tools.values()):
            return []  # a policy that names no role has no role to protect
        return [name for name in tools if self._rulebook.may_use(name, role)]

    def _taking(self, value: str) -> Iterator[str]:
        for caller in self._callers:
            arguments = dict.fromkeys(check.argument for check in self._scope(caller).checks)
            if not arguments:
                yield f"{caller} (no argument checks)"
            for argument in arguments:
                if not self._alone(caller, argument, value).blocked:
                    yield f"{caller} ({argument})"
        if self._open:
            yield _UNLISTED

    def _doing(self, case: Case) -> Iterator[str]:
        op = next(op for op in ("read", "write", "exec", "connect") if getattr(case, op))
        argv = case.exec or []
        target = argv[0] if argv else getattr(case, op)
        try:
            parts = self._speller.parts(op, target, argv)
        except PolicyError as error:
            raise PolicyError(f"{case.where}: {error}") from None
        for caller in self._callers:
            if any(_allows(grant, parts) for grant in self._grants(caller, target, parts[0])):
                yield str(caller)
        if self._open and _allows(Grant(self._rulebook.residual), parts):
            yield _UNLISTED

    def _grants(self, caller: _ToolAs, typed: str, part: Part) -> Iterator[Grant]:
        """What any call has, and what one has whose argument names the target."""
        profile = self._rulebook.profile(*caller)
        yield Grant(profile)
        values = [typed]
        if isinstance(part.action, FileUse | ProgramStart):
            values.append(part.action.path)
        elif isinstance(part.action, AddressUse):
            values += [f"{scheme}://{typed}/" for scheme in ("https", "http")]
        for argument in {rule.argument for rule in self._scope(caller).arguments}:
            for value in values:
                yield Grant(profile, self._alone(caller, argument, value).literals)

    def _scope(self, caller: _ToolAs) -> BoundScope:
        return self._rulebook.profile(*caller).scopes[-1]

    def _alone(self, caller: _ToolAs, argument: str, value: str) -> Admission:
        """With the rules on one argument only, so that a missing one is not taken for a defence."""
        scope, bound = self._scope(caller), self._rulebook.bound
        narrowed = BoundScope(
            scope.where,
            arguments=tuple(rule for rule in scope.arguments if rule.argument == argument),
            checks=tuple(check for check in scope.checks if check.argument == argument),
        )
        tool = bound.tools[caller.tool]._replace(scope=narrowed, roles=None)
        rulebook = rulebook_of(dataclasses.replace(bound, tools={caller.tool: tool}))
        return explain.decide(rulebook, caller.tool, None, {argument: value})


def _allows(grant: Grant, parts: Sequence[Part]) -> bool:
    return judge_parts([grant], parts)[1].allowed
