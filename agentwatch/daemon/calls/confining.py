"""What the shim is told to do about a call: where to run its body, and under which ruleset."""

from collections.abc import Sequence

from agentwatch.core.landlock import Tree
from agentwatch.core.paths import beneath
from agentwatch.core.wire import Message
from agentwatch.daemon.state.live import LiveCall, LiveRun
from agentwatch.policy import unmarked
from agentwatch.policy.compile import loosening
from agentwatch.policy.judge.gate import GateDecision
from agentwatch.shim.environment import KEPT


def orders(
    run: LiveRun, call: LiveCall, decision: GateDecision, cached: Sequence[object]
) -> Message:
    """An `isolate` that stays `auto` means the caller's thread."""
    key = None if run.trees is None else f"{call.generation.no}:{call.profile.key}"
    reply: Message = {"isolate": decision.isolate, "trees_key": key}
    dropped = [] if run.audit else [each for each in decision.drop_env if each[0] != KEPT]
    if dropped or decision.isolate == "process":
        dropped += (KEPT + name for name in _granted_secrets(call) if name in run.secrets.names)
    reply["drop_env"] = dropped
    if key is None:
        return reply
    withheld = _withheld(run, call)
    if decision.isolate == "auto" and (run.warden is None or withheld):
        reply["isolate"] = "thread"
    # Where Landlock need not be exact, it gets whatever the arguments could have named.
    reply["extra_trees"] = [tree for tree in decision.trees if not _is_loose(run, tree)]
    if key not in cached:
        named = [tree for tree in call.profile.argument_trees if _is_loose(run, tree)]
        reply["trees"] = _loosened(run, [*call.profile.trees, *named], withheld)
    return reply


def _granted_secrets(call: LiveCall) -> list[str]:
    """A built-in's grant does not undo a `drop_env`."""
    rules = (rule for scope in call.profile.scopes for rule in scope.secrets)
    return [rule.text for rule in rules if not rule.forbid and not rule.rule.startswith("builtin:")]


def _withheld(run: LiveRun, call: LiveCall) -> list[str]:
    """What only the call's own ruleset can refuse it. LSM hooks leave nothing of the kind."""
    if not run.warden or not run.warden["marks"]:
        return []
    known, profile = call.generation.withheld, call.profile
    if profile.key not in known:
        known[profile.key] = unmarked.withheld(run.trees or (), profile.trees)
    return known[profile.key]


def _loosened(run: LiveRun, trees: list[Tree], withheld: list[str]) -> list[Tree]:
    """A tree stays tight if the folder above it would take in something that is withheld."""

    def stays(tree: Tree) -> bool:
        return any(beneath(path, wide) for wide, _ in run.loosened([tree]) for path in withheld)

    tight = [tree for tree in trees if withheld and stays(tree)]
    return [*tight, *run.loosened([tree for tree in trees if tree not in tight])]


def _is_loose(run: LiveRun, tree: Tree) -> bool:
    return run.is_exact and not loosening.is_kept_tight(tree[0])
