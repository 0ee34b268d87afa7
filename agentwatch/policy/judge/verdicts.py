"""The judge: may these grants do this? It says what the kernel would, and also names the rule."""

import errno
from collections.abc import Callable, Iterable, Sequence

from agentwatch.policy.judge.actions import (
    Action,
    AddressUse,
    FileUse,
    HttpUse,
    Lookup,
    ProgramStart,
    SecretUse,
)
from agentwatch.policy.judge.profile import Literals, Profile, Verdict
from agentwatch.policy.judge.rulebook import Rulebook
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.tables import TargetLiteral

# How Landlock, a mask, a read-only mount and seccomp refuse. Compare `effect_of` in ebpf/event.h.
REFUSALS = frozenset({errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV})


def judge(grants: Sequence[Grant], *actions: Action) -> Verdict:
    """Every grant must allow every action, such as both ends of a rename."""
    if len(grants) == 1 == len(actions):
        return _one(grants[0], actions[0])
    return worst(_one(grant, action) for grant in grants for action in actions)


def path_judge(grant: Grant) -> Callable[[str, str, Literals], Verdict]:
    """`judge([grant], FileUse(verb, path))` as `f(verb, path, grant.literals)`, for hot loops."""
    return grant.profile.judge_path


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """A forbid, else a missing grant, else the first."""
    return max(verdicts, key=lambda each: (each.forbidden, not each.allowed))


def refused_label(grant: Grant) -> Verdict:
    """The verdict on reading a file that carries a label which the call refuses."""
    return Verdict(False, True, grant.profile.scopes[-1].where)


def failed_by_itself(error: int | None) -> bool:
    """Whether an action on a path failed for a reason that is none of ours."""
    return bool(error) and error not in REFUSALS


def is_breach(verdict: Verdict, failed: bool = False) -> bool:
    """Programs probe for files all the time, so a failed attempt counts only if it is forbidden."""
    return verdict.forbidden or not (verdict.allowed or failed)


def response(rulebook: Rulebook[Profile], forbidden: bool) -> str:
    """What the policy does about a breach."""
    return rulebook.on_forbidden if forbidden else rulebook.on_ungranted


def _one(grant: Grant, action: Action) -> Verdict:
    verdict = _as_named(grant, action)
    if verdict.allowed or verdict.forbidden or not isinstance(action, FileUse | ProgramStart):
        return verdict
    return _as_named(grant, action._replace(path=action.alias)) if action.alias else verdict


def _as_named(grant: Grant, action: Action) -> Verdict:
    profile, literals, free = grant
    if isinstance(action, FileUse):
        verdict = profile.judge_path(action.verb, action.path, literals, action.folder)
        if verdict.forbidden or action.known_as in (None, action.path):
            return verdict
        by_inode = profile.judge_path(action.verb, str(action.known_as), literals)
        return by_inode if by_inode.forbidden else verdict
    if isinstance(action, AddressUse):
        return _of_address(profile, literals, action)
    if isinstance(action, HttpUse):
        return profile.judge_request(action, literals)
    if isinstance(action, SecretUse):
        return profile.judge_secret(action)
    if isinstance(action, Lookup):
        return profile.judge_name(action.name, literals)
    return profile.judge_exec(action.path, action.args, literals, free)


def _of_address(profile: Profile, literals: Literals, use: AddressUse) -> Verdict:
    verdict = profile.judge_address(*use, literals)
    if use.port or use.verb != "connect" or verdict.allowed or verdict.forbidden:
        return verdict
    # getaddrinfo connects to port 0 to sort its answers. Any granted port of the host will do.
    named = [each.target for each in literals if isinstance(each, TargetLiteral)]
    ports = sorted({target.ports[0] for target in (*profile.targets(), *named)})
    others = (profile.judge_address(*use._replace(port=port), literals) for port in ports)
    return next((other for other in others if other.allowed), verdict)
