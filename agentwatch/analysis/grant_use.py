"""What a call was granted, from the policy stored with its run, and which grants it used."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentwatch.core.errors import AgentwatchError
from agentwatch.policy.bound import ArgumentRule, Bound, BoundScope, FileRule, NetworkRule
from agentwatch.policy.matching import patterns, targets
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.records.values import Fields, shown
from agentwatch.store.query.reader import Reader

_STOPPED = ("block", "enforce")  # in audit mode a blocked call runs
_VERBS = {
    "exec": ("exec",),
    "read": ("read", "write", "exec"),
    "connect": ("connect",),
    "resolve": ("connect",),
    "listen": ("listen", "write"),
}


@dataclass(frozen=True)
class ListedGrant:
    scope: str
    source: FileRule | NetworkRule | ArgumentRule

    @property
    def built_in(self) -> bool:
        return self.source.rule.startswith(("builtin:", "agentwatch:"))

    def describe(self, args: object = None) -> Fields:
        source = self.source
        if isinstance(source, ArgumentRule):
            text = f"{{{source.argument}}}{'/**' * source.tree}"
            if isinstance(args, dict) and source.argument in args:
                text += f" = {args[source.argument]}"
        elif isinstance(source, FileRule) and source.args is not None:
            choices = " | ".join(" ".join(one) or "no arguments" for one in source.args)
            text = f"{source.text} ({choices})"
        else:
            text = source.text
        grant = {"verb": source.verb, "target": text, "rule": source.rule, "scope": self.scope}
        return dict(shown(grant))

    def fits(self, event: Event) -> bool:
        """Tells apart grants that share a line. In doubt it says yes: "unused" must be true."""
        source = self.source
        if source.verb not in _VERBS.get(event.op, ("write",)):
            return False
        paths = [path for path in event.exact().paths if path]
        if isinstance(source, ArgumentRule):
            return not paths or any(_beneath(path, source.roots) for path in paths)
        if isinstance(source, FileRule):
            heads = [patterns.split(pattern)[0] for pattern in source.patterns]
            return any(_beneath(path, heads) for path in paths)
        if paths:
            return False
        place = targets.address(event.address, True) if event.address else None
        names = (event.host,) if event.host else ()
        return any(
            targets.matches(target, place, event.port or target.ports[0], names, own)
            for target in targets.parse(source.text)
            for own in (False, True)
        )


def _beneath(path: str, roots: Iterable[str]) -> bool:
    return any((path + "/").startswith(root.rstrip("/") + "/") for root in roots)


class GrantUse:
    """The grants that apply to one call, and those that its events were allowed by."""

    def __init__(self, grants: list[ListedGrant]) -> None:
        self.own = [grant for grant in grants if not grant.built_in]
        self.bases = sorted({g.source.rule.rpartition(":")[0] for g in grants if g.built_in} - {""})
        self.used: set[ListedGrant] = set()
        self._open: dict[str, list[ListedGrant]] = {}
        # An event that any argument's grant allowed names the first of them.
        by_argument = [grant for grant in self.own if isinstance(grant.source, ArgumentRule)]
        for grant in self.own:
            sharing = by_argument if grant in by_argument else [grant]
            self._open.setdefault(grant.source.rule, []).extend(sharing)

    def add(self, event: Event) -> None:
        if event.is_breach:
            return
        # A rename is judged on two paths, but names one rule.
        for rule in self._open if event.new_path else (event.rule or "",):
            if waiting := self._open.get(rule):
                self.used.update(grant for grant in waiting if grant.fits(event))
                waiting[:] = [grant for grant in waiting if grant not in self.used]


class Grants:
    """The grants of one run, under each policy that it had."""

    def __init__(self, reader: Reader, run: Run | None) -> None:
        self._reader, self._run = reader, run
        self._bound: dict[str | None, Bound | None] = {}

    def bound(self, sha256: str | None = None) -> Bound | None:
        if sha256 not in self._bound:
            stored = self._reader.bound(self._run.id, sha256) if self._run else None
            try:
                self._bound[sha256] = Bound.from_json(stored) if stored else None
            except AgentwatchError:  # another version's format; the report says that it lacks it
                self._bound[sha256] = None
        return self._bound[sha256]

    def of_call(self, call: Call) -> GrantUse:
        bound = self.bound(call.policy_sha256)
        if bound is None or call.pending or (call.decision, bound.mode) == _STOPPED:
            return GrantUse([])
        tool = f"tools.{call.tool}"
        return GrantUse(_of(bound, (tool, f"{tool}.roles.{call.role}", "every_tool", "everywhere")))

    def outside(self) -> GrantUse:
        bound = self.bound()
        return GrantUse(_of(bound, ("orchestrator", "everywhere")) if bound else [])

    def all(self) -> list[ListedGrant]:
        """The grants that the policy's own files make, as the run started."""
        bound = self.bound()
        return GrantUse(_of(bound, [name for name, _ in bound.scopes()]) if bound else []).own


def _of(bound: Bound, names: Iterable[str]) -> list[ListedGrant]:
    scopes: dict[str, BoundScope] = dict(bound.scopes())
    grants: dict[object, ListedGrant] = {}
    for name in names:
        if scope := scopes.get(name):
            rules: list[FileRule | NetworkRule] = [
                *_joined(scope.as_written().files),
                *scope.network,
            ]
            for source in (*scope.arguments, *(rule for rule in rules if not rule.forbid)):
                grants.setdefault(source, ListedGrant(name, source))
    return list(grants.values())


def _joined(rules: Iterable[FileRule]) -> Iterable[FileRule]:
    """Binding may make several rules of one, such as one for each place of a program."""
    joined: dict[object, FileRule] = {}
    for rule in rules:
        key = (rule.rule, rule.verb, rule.forbid, rule.text, rule.args)
        if key in joined:
            rule = rule._replace(patterns=joined[key].patterns + rule.patterns)
        joined[key] = rule
    return joined.values()
