"""The slow half of decoding: names an event's real path and its rule, and may find a breach in it.

The kernel's verdict stands wherever it saw the object itself. Where it saw only a typed path, the
path is resolved here and the policy asked again.
"""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from agentwatch.core.paths import beneath
from agentwatch.daemon.state.live import Generation, Literals, LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.abi import RawAction
from agentwatch.policy import verbs
from agentwatch.policy.judge.profile import Profile, Verdict
from agentwatch.sandbox.agent_view import AgentView

UNRESOLVED_RULE = "agentwatch:unresolved"

_REFUSALS = (1, 13, 16, 18, 30)  # EPERM, EACCES, EBUSY, EXDEV, EROFS


@dataclass
class Details:
    breach: bool
    rule: str | None = None
    path: str | None = None
    resolved: bool | None = None
    guard: bool = False
    forbidden: bool = False
    extra: dict[str, Any] = field(default_factory=dict)

    def take(self, verdict: Verdict) -> None:
        """The rule, unless it speaks against the verdict that stands."""
        if verdict.allowed != self.breach:
            self.rule, self.guard, self.forbidden = verdict.rule, verdict.guard, verdict.forbidden


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda each: (each.forbidden, not each.allowed))


def policy_of(run: LiveRun, action: RawAction) -> Generation:
    return run.generations.get(action.generation) or run.policy


def grant_of(run: LiveRun, action: RawAction) -> tuple[Profile, Literals]:
    """The grant that gave the kernel's verdict."""
    compiled = policy_of(run, action).compiled
    if not action.judge:
        return compiled.orchestrator, ()
    call = run.calls.get(action.judge)
    if call is None or action.flags & abi.E_RESIDUAL:
        return compiled.residual, ()
    return call.profile, call.literals


def address(run: LiveRun, action: RawAction, packed: bytes) -> Details:
    found = Details(bool(action.flags & abi.E_BREACH))
    text, op = abi.unpack_address(packed), abi.OPS[action.op]
    profile, literals = grant_of(run, action)
    asked = run.names.asked(text) if run.names else []
    static = run.names.static(text) if run.names else []
    own = bool(run.names and text in run.names.own)

    def judge(*names: str) -> Verdict:
        return profile.judge_address(op, text, action.number, names, own, literals)

    verdict = judge(*asked, *static)
    found.take(verdict)
    found.extra = {"address": text, "port": action.number}
    # Of several names, one that explains the verdict. /etc/hosts is read without a query.
    names = [*reversed(asked), *(static if judge() != verdict else ())]
    if names:
        found.extra["host"] = next((name for name in names if judge(name) == verdict), names[0])
    if action.flags & abi.E_REUSED:
        found.extra["reused"] = True
    return found


class FileEvent:
    """An event about one or two paths, a program, or a Unix socket."""

    def __init__(self, run: LiveRun, action: RawAction, first: bytes, rest: bytes) -> None:
        self._run, self._action, self._flags = run, action, action.flags
        self._op = abi.OPS[action.op]
        self._paths = [os.fsdecode(first)]
        self._args: list[str] = []
        self.found = Details(bool(action.flags & abi.E_BREACH))
        extra = self.found.extra
        if self._op == "exec":
            argv = os.fsdecode(rest.removesuffix(b"\0")).split("\0") if rest else []
            self._args = argv[1:]
            extra["argv"] = run.policy.compiled.redact(argv)
        elif self._flags & abi.E_SYMLINK:
            extra["target"] = os.fsdecode(rest)
        elif rest:
            self._paths.append(os.fsdecode(rest))
        if self._flags & (abi.E_CUT | abi.E_NO_ARGS):
            extra["cut"] = True

    def name(self, when: int, device: int, inode: int) -> Details:
        found, flags = self.found, self._flags
        typed = self._paths
        self._paths = [_tidy(path) for path in typed]
        found.resolved = not flags & (abi.E_TYPED | abi.E_PSEUDO) and self._is_whole()
        if flags & abi.E_PSEUDO:
            found.rule = UNRESOLVED_RULE if found.breach else None
        elif flags & abi.E_BY_LABEL:
            found.rule = self._refusing_rule()
        elif flags & abi.E_BY_INODE:
            known = policy_of(self._run, self._action).known.get((device, inode))
            found.take(self._judge([known.path] if known else self._paths))
            found.extra.update({"known_as": known.path} if known else {})
        else:
            found.take(self._judge(self._paths))
            if self._is_whole() and self._action.error in (0, *_REFUSALS):
                self._ask_again(typed, when)
                if self._op == "exec" and self._action.error and self._run.view:
                    self._explain_refused_exec(self._run.view)
            if found.breach and (not found.rule or not self._is_whole()):
                found.rule = found.rule if found.forbidden else UNRESOLVED_RULE
        found.path = self._paths[0]
        if len(self._paths) > 1:
            found.extra["new_path"] = self._paths[1]
            if self._op == "rename" and not self._action.error:
                self._follow_masks(*self._paths)
        return found

    def _is_whole(self) -> bool:
        """For a program, a cut is most often in its arguments."""
        if not self._flags & abi.E_CUT:
            return True
        return self._op == "exec" and 0 < len(self._paths[0]) < 3800

    def _judge(self, paths: list[str], *, limits: bool = False) -> Verdict:
        grants = [grant_of(self._run, self._action)]
        call = self._run.calls.get(self._action.call)
        if limits and call and call.limit:
            grants += self._run.grants(call.limit)
        free = bool(self._flags & abi.E_FREE)
        verdicts = [
            profile.judge_exec(path, self._args, literals, free)
            if self._op == "exec"
            else profile.judge_path(verbs.OF_OP[self._op], path, literals)
            for profile, literals in grants
            for path in paths
        ]
        return worst(verdicts)

    def _ask_again(self, typed: list[str], when: int) -> None:
        found, run, action = self.found, self._run, self._action
        real = self._paths
        if self._flags & abi.E_TYPED:
            if not run.view:
                return
            try:
                follows = bool(self._flags & abi.E_FOLLOWS)
                real = [run.view.resolve(path, follows, when) for path in typed]
            except OSError:
                return
        started_as = [self._masked_as(path) for path in real] if action.error else real
        if started_as != self._paths and not self._flags & abi.E_CLEARED:
            verdict = self._judge(started_as, limits=True)
            if verdict.allowed and abi.OUTCOMES[action.outcome] == "killed":
                return  # it was killed for the typed path, so that is what the record shows
            found.breach = not verdict.allowed
            found.take(verdict)
        elif real != self._paths:
            found.take(self._judge(real))
        self._paths, found.resolved = real, True

    def _explain_refused_exec(self, view: AgentView) -> None:
        found = self.found
        if found.breach:
            # A search of PATH meets folders that the agent's user may not enter.
            denied = abi.OUTCOMES[self._action.outcome] == "denied"
            with contextlib.suppress(OSError):
                if denied and not found.forbidden and not view.exists(self._paths[0]):
                    found.breach, found.rule = False, None
            return
        # Landlock refuses a granted script whose interpreter is not granted.
        try:
            words = view.interpreter(self._paths[0])
        except OSError:
            return
        if words:
            self._args = [*words[1:], self._paths[0], *self._args]
            verdict = self._judge(words[:1], limits=True)
            if not verdict.allowed:
                self._paths, self.found.breach = words[:1], True
                self.found.take(verdict)

    def _masked_as(self, path: str) -> str:
        for now, first in self._run.masks.items():
            if now != first and beneath(path, now):
                return first + path[len(now) :]
        return path

    def _follow_masks(self, old: str, new: str) -> None:
        """A mask moves with a folder above it."""
        masks = self._run.masks
        for path in [path for path in masks if beneath(path, old)]:
            masks[new + path[len(old) :]] = masks.pop(path)

    def _refusing_rule(self) -> str | None:
        profile, _ = grant_of(self._run, self._action)
        return profile.scopes[-1].where


def _tidy(path: str) -> str:
    if path.startswith("/") and ("/." in path or "//" in path or path.endswith("/")):
        return "/" + os.path.normpath(path).lstrip("/")
    return path
