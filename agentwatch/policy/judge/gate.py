"""Whether a call may begin, and with which grants. Pure, apart from `resolve` and Rego."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from agentwatch.core.landlock import ONLY, Tree
from agentwatch.policy import verbs
from agentwatch.policy.bound import APPROVAL_TIMEOUT, Bound, BoundCheck, BoundScope
from agentwatch.policy.judge import checks, literals
from agentwatch.policy.judge.checks import Miss
from agentwatch.policy.judge.circumstances import UNKNOWN, Circumstances
from agentwatch.policy.judge.literals import Literal
from agentwatch.policy.judge.profile import Profile
from agentwatch.policy.judge.rulebook import Rulebook, role_name
from agentwatch.policy.matching import expressions
from agentwatch.policy.mistakes import quote
from agentwatch.policy.tables import MAX_LITERALS, PathLiteral, TargetLiteral
from agentwatch.records.call import Decision


class GateDecision(NamedTuple):
    """A blocked call still carries the grants that it earned, for audit mode to judge it by."""

    decision: Decision
    reason: str
    args: dict[str, Any]
    profile: Profile
    literals: tuple[Literal, ...]
    trees: list[Tree]
    approval: float | None = None
    isolate: str = "auto"
    drop_env: Sequence[str] = ()
    background: bool = False
    taints: Sequence[str] = ()
    refuses: Sequence[str] = ()


class Review(NamedTuple):
    """What a call's conditions and Rego say."""

    objection: str | None = None
    approval: float | None = None
    remark: str | None = None


_NOTHING = Review()


def decide(
    rulebook: Rulebook[Profile],
    tool: str,
    role: str | None,
    args: dict[str, Any],
    *,
    resolve: Callable[[str], str],
    source_sha256: str | None = None,
    passed: Collection[str] = (),
    circumstances: Circumstances = UNKNOWN,
) -> GateDecision:
    """The arguments in `passed` are masked, and so pass the checks that they would fail."""
    bound = rulebook.bound
    role = role_name(role)
    profile = rulebook.profile(tool, role)
    drop_env = [name for scope in profile.scopes for name in scope.drop_env]
    known = bound.tools.get(tool)
    if known is None:
        word = bound.unknown_tools
        reason = f"{bound.name} does not list the tool {quote(tool)} (unknown_tools: {word})"
        decision: Decision = "allow" if word == "allow" else "block"
        said = _NOTHING
        if decision == "allow" and bound.rego:
            said = review(bound, profile.scopes[-1], tool, role, args, circumstances)
        return GateDecision(
            "block" if said.objection else decision,
            said.objection or said.remark or reason,
            args,
            profile,
            (),
            trees=[],
            approval=said.approval,
            isolate=bound.isolate,
            drop_env=drop_env,
        )

    scope = profile.scopes[-1]
    call = _Arguments(scope, args, bound.home, resolve)
    misses = [*_identity(rulebook, tool, role, source_sha256), *call.check(passed)]
    said = (
        _NOTHING if misses else review(bound, scope, tool, role, call.args, circumstances, passed)
    )
    misses += filter(None, [said.objection])
    if misses:
        decision, reason = "block", rulebook.redact(misses[0])
    elif call.clamped:
        decision, reason = "constrain", "; ".join(call.clamped)
    elif scope.log:
        decision, reason = "log", f"marked for attention ({scope.where})"
    else:
        decision, reason = "allow", f"allowed by {known.scope.where}"
    return GateDecision(
        decision,
        f"{reason}; {said.remark}" if said.remark else reason,
        args if misses else call.args,
        profile,
        tuple(call.literals),
        trees=call.trees,
        drop_env=drop_env,
        taints=list(known.taints),
        refuses=list(known.refuses),
        approval=said.approval,
        isolate=known.isolate,
        background=known.background,
    )


def _identity(
    rulebook: Rulebook[Profile], name: str, role: str | None, source: str | None
) -> Iterator[str]:
    tool = rulebook.bound.tools[name]
    where = tool.scope.where
    if not rulebook.may_use(name, role):
        roles = ", ".join(tool.roles or ())
        caller = f"the role {quote(role)}" if role else "a call with no role"
        yield f"{caller} may not use {quote(name)}; it is for: {roles} ({where})"
    if tool.sha256 is not None and source != tool.sha256:
        found = f"has changed to {str(source)[:64]}" if source else "is unknown"
        yield f"the source hash of {quote(name)} {found}; review it and pin it again ({where})"


def review(
    bound: Bound,
    scope: BoundScope,
    tool: str,
    role: str | None,
    args: dict[str, Any],
    circumstances: Circumstances,
    passed: Collection[str] = (),
) -> Review:
    if not (scope.when or scope.approval_when or bound.rego):
        return Review(approval=scope.approval) if scope.approval else _NOTHING
    given: dict[str, Any] = {"tool": tool, "role": role, "args": args}
    given |= circumstances.party._asdict()

    def with_history() -> dict[str, Any]:
        if "history" not in given:
            given["history"] = circumstances.history()
        return given

    def failure(where: str, expression: str, wanted: bool) -> str | None:
        if any(name in expression for name in passed):
            return None
        try:
            variables = with_history() if expressions.reads_history(expression) else given
            if expressions.holds(expression, variables) == wanted:
                return None
            how = f"is {str(not wanted).lower()}"
        except ValueError as error:
            how = f"failed: {str(error)[:1000]}"
        return f"`when: {expression.strip()}` {how} ({where})"

    for where, expression in scope.when:
        if failed := failure(where, expression, True):
            return Review(f"the condition {failed}")
    approval, remarks = scope.approval, []
    if scope.approval_when:  # where one has no answer, a person decides
        doubts = filter(None, (failure(where, each, False) for where, each in scope.approval_when))
        remarks = [f"it needs approval, as {doubt}" for doubt in doubts][:1]
        approval = approval if remarks else None
    for rego in bound.rego:
        from agentwatch.policy.rego import decisions

        answer = decisions.ask(rego, with_history)
        if not answer.allow:
            return Review(answer.reason)
        if answer.approval:
            approval = scope.approval or APPROVAL_TIMEOUT
        remarks += filter(None, [answer.reason])
    return Review(None, approval, "; ".join(remarks) or None)


class _Arguments:
    """One call's arguments on their way through the checks."""

    def __init__(
        self, scope: BoundScope, args: dict[str, Any], home: str, resolve: Callable[[str], str]
    ) -> None:
        self.args = args
        self.clamped: list[str] = []
        self.literals: dict[Literal, None] = {}
        self.trees: list[Tree] = []
        self._scope = scope
        self._home = home
        self._resolve = resolve
        self._paths: dict[str, list[str]] = {}
        self._urls: dict[str, list[TargetLiteral]] = {}

    def check(self, passed: Collection[str]) -> list[str]:
        """Clamp first, then check what the tool will really get, then grant."""
        failed: dict[str, str] = {}
        steps = [(self._clamp, check) for check in self._scope.checks if check.constrain]
        steps += [(self._verify, check) for check in self._scope.checks]
        for step, check in steps:
            try:
                if check.argument not in failed and self._given(check):
                    step(check, self.args[check.argument])
            except Miss as miss:
                failed[check.argument] = f"the argument `{check.argument}` {miss} ({check.rule})"
        for grant in self._scope.arguments:
            if grant.argument not in failed:
                self._grant(grant.verb, grant.argument, grant.tree)
        if len(self.literals) > MAX_LITERALS:
            self.literals, self.trees = {}, []
            return [f"the arguments make over {MAX_LITERALS} grants ({self._scope.where})"]
        return [miss for name, miss in failed.items() if name not in passed]

    def _given(self, check: BoundCheck) -> bool:
        name = check.argument
        own = [other.required for other in self._scope.checks if other.argument == name]
        optional = False in own and True not in own
        if name in self.args:
            return self.args[name] is not None or not optional
        granted = any(grant.argument == name for grant in self._scope.arguments)
        if True in own or (granted and not optional):
            raise Miss("is missing")
        return False

    def _clamp(self, check: BoundCheck, value: Any) -> None:
        fitted = checks.apply(check, value)
        if fitted != value:
            self.args = {**self.args, check.argument: fitted}
            self.clamped.append(f"the argument `{check.argument}` was clamped ({check.rule})")

    def _verify(self, check: BoundCheck, value: Any) -> None:
        checks.apply(check._replace(constrain=False) if check.constrain else check, value)
        if check.within is None:
            return
        name, values = check.argument, value if isinstance(value, list) else [value]
        if len(values) > MAX_LITERALS:
            raise Miss(f"has more than {MAX_LITERALS} items")
        if check.url:
            self._urls[name] = [literals.of_url(check, item) for item in values]
            return
        if name not in self._paths:  # once only: a second look could find a different file
            self._paths[name] = [literals.resolved(v, self._home, self._resolve) for v in values]
        for path in self._paths[name]:
            literals.check_path(check, path)

    def _grant(self, verb: str, name: str, tree: bool) -> None:
        if verb in ("connect", "listen"):
            for url in self._urls.get(name, ()):
                self.literals[literals.with_bits(url, verbs.PAIRS[verb][0])] = None
            return
        for path in self._paths.get(name, ()):
            self.literals[PathLiteral(verbs.file_bits(verb, False), path, tree)] = None
            # A file to write may be missing, and Landlock then has to grant its folder in full.
            only = 0 if tree or verb == "write" else ONLY
            self.trees.append((path, verbs.RIGHTS[verb] | only))
