"""A bound policy to the kernel's tables. Pure: the same input gives the same bytes anywhere."""

from functools import cached_property

from agentwatch.core.landlock import Tree
from agentwatch.policy import lifting, verbs
from agentwatch.policy.bound import SANDBOX, Bound, BoundScope, FileRule, NetworkRule
from agentwatch.policy.compile import confinement, trees
from agentwatch.policy.forbidding import forbidding_scopes, forbids_of
from agentwatch.policy.judge.actions import FileUse
from agentwatch.policy.judge.profile import Profile, Verdict, argv_words
from agentwatch.policy.judge.rulebook import Rulebook
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge
from agentwatch.policy.matching import automata, patterns, targets
from agentwatch.policy.matching.automata import Term
from agentwatch.policy.mistakes import PolicyError
from agentwatch.policy.tables import (
    MAX_AUTOMATA,
    MAX_CELLS,
    MAX_TARGETS,
    Bit,
    Tables,
    Target,
)


def compile_policy(bound: Bound) -> "Compiled":
    return Compiled(bound)


class CompiledProfile(Profile):
    def __init__(
        self, key: str, where: str, scopes: tuple[BoundScope, ...], bound: Bound, tables: Tables
    ) -> None:
        super().__init__(key, where, scopes)
        self.tables, self.where = tables, where
        self._bound = bound

    @cached_property
    def trees(self) -> list[Tree]:
        return trees.of_scopes(self._bound, self.scopes)

    @cached_property
    def argument_trees(self) -> list[Tree]:
        """All that the arguments of a call could name."""
        grants = self.scopes[-1].arguments
        return [(root, verbs.RIGHTS[grant.verb]) for grant in grants for root in grant.roots]


class Compiled(Rulebook[CompiledProfile]):
    def __init__(self, bound: Bound) -> None:
        self.folders = list(bound.folders)
        self._scope_bits = forbidding_scopes(bound)
        # By the identity of a scope's rules. Each entry keeps its scope, so that none is reused.
        self._parts: dict[tuple[int, int], tuple[Tables, BoundScope]] = {}
        self._automata: set[bytes] = set()
        self._cells = 0
        self.sandboxes: set[confinement.SandboxLimits] = set()
        self._limited: dict[tuple[str, confinement.SandboxLimits], CompiledProfile] = {}
        super().__init__(bound, self._profile)

    @cached_property
    def run_trees(self) -> list[Tree]:
        scopes = (scope for _, scope in self.bound.scopes())
        return trees.of_scopes(self.bound, scopes, arguments=True)

    @cached_property
    def narrowing(self) -> Tables | None:
        """All that any tool or role forbids of files, as one profile. None if that is too much."""
        scopes = [scope for name, scope in self.bound.scopes() if name.startswith("tools.")]
        scopes += (confinement.scope_of(limits) for limits in self.sandboxes)
        rules = {
            rule._replace(rule=""): None
            for scope in scopes
            for rule in scope.files
            if rule.forbid and rule.args is None
        }
        try:
            return Tables(_automata(tuple(rules))[0], (), (), 0)
        except PolicyError:
            return None

    @cached_property
    def allows_abstract(self) -> bool:
        return any(
            rule.verb == "connect" and rule.text.startswith("unix:@")
            for rule in self.bound.file_grants()
        )

    def allows_unix(self, path: str) -> bool:
        use = FileUse("connect", path)
        return any(judge([Grant(profile)], use).allowed for profile in self.profiles())

    def set_sandboxes(self, sandboxes: set[confinement.SandboxLimits]) -> None:
        """`narrowing` then has their forbids too."""
        self.sandboxes = sandboxes
        vars(self).pop("narrowing", None)

    def limited(self, base: CompiledProfile, limits: confinement.SandboxLimits) -> CompiledProfile:
        """What is left of a profile within the limits of an agent's own sandbox."""
        if (base.key, limits) not in self._limited:
            key = f"{base.key} in sandbox {len(self._limited)}"
            scopes = confinement.limited(base.scopes, limits)
            profile = self._limited[base.key, limits] = self._profile(key, base.where, scopes)
            if limits.hosts is not None:
                profile.unreachable = Verdict(False, rule=SANDBOX)
        return self._limited[base.key, limits]

    def _profile(self, key: str, where: str, scopes: tuple[BoundScope, ...]) -> CompiledProfile:
        parts = [self._part(scope) for scope in lifting.in_force(scopes)]
        mask = 0
        for part in parts:
            mask |= part.scopes
        tables = Tables(
            tuple(dict.fromkeys(automaton for part in parts for automaton in part.paths)),
            tuple(dict.fromkeys(automaton for part in parts for automaton in part.argvs)),
            tuple(dict.fromkeys(target for part in parts for target in part.targets)),
            mask,
        )
        if max(len(tables.paths), len(tables.argvs)) > MAX_AUTOMATA:
            raise PolicyError(
                f"{where}: the patterns that apply here are over the limit of {MAX_AUTOMATA}"
                " automata; use fewer that have `**` twice, or start them with a folder"
            )
        if len(tables.targets) > MAX_TARGETS:
            raise PolicyError(
                f"{where}: the targets that apply here are over the limit of {MAX_TARGETS};"
                " use CIDRs or `*.host`"
            )
        return CompiledProfile(key, where, scopes, self.bound, tables)

    def _part(self, scope: BoundScope) -> Tables:
        key = id(scope.files), id(scope.network)
        if key not in self._parts:
            paths, argvs = _automata(scope.files)
            self._cells += sum(len(new) // 4 for new in {*paths, *argvs} - self._automata)
            self._automata.update(paths, argvs)
            if self._cells > MAX_CELLS:
                raise automata.too_large(scope.where)
            bit = self._scope_bits.get(forbids_of(scope), 0)
            self._parts[key] = Tables(paths, argvs, _targets(scope.network), bit), scope
        return self._parts[key][0]


def _automata(rules: tuple[FileRule, ...]) -> tuple[tuple[bytes, ...], tuple[bytes, ...]]:
    """Grants and forbids stay apart: together, each would multiply the other's states."""
    paths: tuple[list[Term], list[Term]] = [], []
    argvs: tuple[list[Term], list[Term]] = [], []
    for rule in rules:
        bits = verbs.bits_of(rule)
        if rule.children:
            bits |= int(Bit.CHILDREN)
        if rule.args is not None:
            argvs[rule.forbid].append(
                Term(*argv_words(rule), bits & ~Bit.ALLOW_READ.value, rule.rule)
            )
            bits &= int(Bit.ALLOW_READ)
        if bits:
            words = tuple(map(patterns.path_word, rule.patterns))
            excepts = tuple(map(patterns.path_word, rule.excepts))
            paths[rule.forbid].append(Term(words, excepts, bits, rule.rule))
    return (
        automata.build(paths[0]) + automata.build(paths[1]),
        automata.build(argvs[0], argv=True) + automata.build(argvs[1], argv=True),
    )


def _targets(rules: tuple[NetworkRule, ...]) -> tuple[Target, ...]:
    return tuple(
        target
        for rule in rules
        for target in targets.of_rule(rule.text, rule.excepts, verbs.PAIRS[rule.verb][rule.forbid])
    )


def alert_targets(bound: Bound) -> list[Target]:
    """Every target that the policy's alerts name."""
    steps = (step for alert in bound.alerts for step in (alert.after, alert.then) if step)
    texts = (text for step in steps for rule in step.network for text in (rule.text, *rule.excepts))
    return [target for text in texts for target in targets.parse(text)]
