"""The rule behind a place that a record cites, such as `builtin:credentials:6`."""

from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.core.text import inert
from agentwatch.policy.bound import Bound, BoundScope, FileRule, ScopeRule
from agentwatch.records import quoting
from agentwatch.records.run import Run
from agentwatch.store.query.reader import Reader

_CHECK_NAMES = ("rule", "argument", "paths")


class CitedRule(NamedTuple):
    scope: str
    says: str
    policy_sha256: str

    def __str__(self) -> str:
        return inert(f"{self.scope}: {self.says}")


def of_run(reader: Reader, run: Run, place: str) -> list[CitedRule]:
    """As the run had it, under each of its policies, whatever has become of the files since."""
    found: dict[tuple[str, str], CitedRule] = {}
    for sha256 in dict.fromkeys([run.policy_sha256, *(r["policy_sha256"] for r in run.reloads)]):
        if stored := reader.bound(run.id, sha256):
            for name, scope in Bound.from_json(stored).scopes():
                for says in _in_scope(scope, place, run.cwd):
                    found.setdefault((name, says), CitedRule(name, says, sha256))
    return list(found.values())


def _in_scope(scope: BoundScope, place: str, cwd: str) -> Iterator[str]:
    def is_cited(rule: str) -> bool:  # screens show a file's path from the run's folder
        return place in (rule, quoting.path(rule, cwd).removeprefix("./"))

    said = [_rule(rule) for rule in scope.written_rules() if is_cited(rule.rule)]
    for taken in filter(lambda each: is_cited(each.rule), scope.arguments):
        said.append(f"allow {taken.verb} {{{taken.argument}}}{'/**' if taken.tree else ''}")
    for check in filter(lambda each: is_cited(each.rule), scope.checks):
        terms = {
            name: value
            for name, value in check._asdict().items()
            if name not in _CHECK_NAMES and value is not None and value is not False
        }
        said.append(f"args.{check.argument} {quoting.value(terms)}")
    said += (f"when {expression}" for rule, expression in scope.when if is_cited(rule))
    said += (f"approval when {each}" for rule, each in scope.approval_when if is_cited(rule))
    if is_cited(scope.where):
        said.append("the scope begins here; it is cited for what nothing grants")
    yield from said


def _rule(rule: ScopeRule) -> str:
    text = f"{'forbid' if rule.forbid else 'allow'} {rule.verb} {rule.text}"
    if isinstance(rule, FileRule) and rule.args is not None:
        text += f" with {' | '.join(' '.join(one) or 'no arguments' for one in rule.args)}"
    return text
