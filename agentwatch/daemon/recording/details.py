"""The slow half of decoding: names an event's real path and its rule, and may find a breach in it.

The kernel's verdict stands wherever it saw the object itself. Where it saw only a typed path, the
path is resolved here and the policy asked again.
"""

import contextlib
import os
from dataclasses import dataclass, field
from typing import NamedTuple

from agentwatch.core.paths import absolute, beneath
from agentwatch.daemon.state.live import Generation, LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.abi import RawAction
from agentwatch.policy import temporary, verbs
from agentwatch.policy.judge.actions import AddressUse, FileUse, ProgramStart
from agentwatch.policy.judge.from_records import UNRESOLVED
from agentwatch.policy.judge.profile import Verdict
from agentwatch.policy.judge.scopes import Grant, grants_of
from agentwatch.policy.judge.verdicts import REFUSALS, judge, refused_label
from agentwatch.records.event import APPROVED
from agentwatch.sandbox.agent_view import AgentView
from agentwatch.store.write.event_row import Extra

# A program's path that is shorter than this was read whole, so a cut lies in its arguments. The
# kernel stops when the next name, of up to 255 bytes, no longer fits in 4,096.
_SURELY_WHOLE = 4096 - 256 - 1


class Seen(NamedTuple):
    """The part of a ring record that differs from one event to the next."""

    time: int
    device: int
    inode: int
    first: bytes  # a path or an address
    rest: bytes  # a second path, a symlink's target, or a program's arguments


@dataclass
class Details:
    breach: bool
    rule: str | None = None
    path: str | None = None
    resolved: bool | None = None
    guard: bool = False
    forbidden: bool = False
    extra: Extra = field(default_factory=lambda: Extra())

    def take(self, verdict: Verdict) -> None:
        """Record the rule only if it agrees with the verdict that the event already has."""
        if verdict.allowed != self.breach:
            self.rule, self.guard, self.forbidden = verdict.rule, verdict.guard, verdict.forbidden


def policy_of(run: LiveRun, action: RawAction) -> Generation:
    return run.generations.get(action.generation) or run.policy


def deciding_grant(run: LiveRun, action: RawAction) -> Grant:
    """The one that gave the kernel's verdict, as it was at that moment."""
    grant, *_ = grants_of(
        policy_of(run, action).compiled,
        run.calls.get(action.judge),
        in_call=bool(action.judge),
        has_lapsed=lambda call: bool(action.flags & abi.E_RESIDUAL),
    )
    return grant


def of_address(run: LiveRun, action: RawAction, packed: bytes) -> Details:
    found = Details(bool(action.flags & abi.E_BREACH))
    address, grants = abi.unpack_address(packed), [deciding_grant(run, action)]
    asked = run.names.asked(address) if run.names else []
    static = run.names.static(address) if run.names else []
    own = bool(run.names and address in run.names.own)

    def by(*names: str) -> Verdict:
        return judge(grants, AddressUse(abi.OPS[action.op], address, action.number, names, own))

    verdict = by(*asked, *static)
    # A breach in spite of a granted name: the address has ceased to be that name's.
    found.take(by() if found.breach and verdict.allowed else verdict)
    found.extra = {"address": address, "port": action.number}
    # Record a name that explains the verdict. One from /etc/hosts was not asked for, and may
    # not have been used, so it counts only if the verdict depends on it.
    names = [*reversed(asked), *(static if by() != verdict else ())]
    if names:
        found.extra["host"] = next((name for name in names if by(name) == verdict), names[0])
    if action.flags & abi.E_REUSED:
        found.extra["reused"] = True
    return found


class FileEvent:
    """An event about one or two paths, a program, or a Unix socket."""

    def __init__(self, run: LiveRun, action: RawAction, seen: Seen) -> None:
        self._seen, rest = seen, seen.rest
        self._run, self._action, self._flags = run, action, action.flags
        self._op = abi.OPS[action.op]
        self._paths = [os.fsdecode(seen.first)]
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
        if self._flags & abi.E_FOLDER:
            extra["folder"] = True

    def details(self) -> Details:
        found, flags, seen = self.found, self._flags, self._seen
        typed = self._paths
        self._paths = [absolute(path, "/") if path.startswith("/") else path for path in typed]
        found.resolved = not flags & (abi.E_TYPED | abi.E_PSEUDO) and self._is_whole()
        if flags & abi.E_PSEUDO:
            found.rule = UNRESOLVED if found.breach else None
        elif flags & abi.E_ASKED and not flags & abi.E_BY_LABEL:
            found.rule = self._judge(self._paths).rule if found.breach else APPROVED
            if approver := self._run.approvers.get((self._paths[0], not found.breach)):
                found.extra["approver"] = approver
        elif flags & abi.E_BY_LABEL:
            found.rule = refused_label(deciding_grant(self._run, self._action)).rule
        elif flags & abi.E_BY_INODE:
            known = policy_of(self._run, self._action).known.get((seen.device, seen.inode))
            found.take(self._judge([known.path] if known else self._paths))
            if known:
                found.extra["known_as"] = known.path
        else:
            found.take(self._judge(self._paths))
            if self._is_whole() and self._action.error in (0, *REFUSALS):
                self._ask_again(typed)
                if self._op == "exec" and self._action.error and self._run.view:
                    self._explain_refused_exec(self._run.view)
            if found.breach and (not found.rule or not self._is_whole()):
                found.rule = found.rule if found.forbidden else UNRESOLVED
        found.path = self._paths[0]
        self._note_places()
        if len(self._paths) > 1:
            found.extra["new_path"] = self._paths[1]
            if self._op == "rename" and not self._action.error:
                self._follow_masks(*self._paths)
        return found

    def _is_whole(self) -> bool:
        if not self._flags & abi.E_CUT:
            return True
        return self._op == "exec" and 0 < len(self._paths[0]) < _SURELY_WHOLE

    def _judge(self, paths: list[str], *, limits: bool = False) -> Verdict:
        """With `limits`, also by the calls that limit the event's own."""
        grants = [deciding_grant(self._run, self._action)]
        if limits:
            grants += self._run.grants(self._action.call)[1:]
        named = zip(paths, map(temporary.alias, paths, self._temporary(paths)), strict=True)
        if self._op != "exec":
            verb = verbs.OF_OP[self._op]
            folder = self._op == "mkdir" or bool(self._flags & abi.E_FOLDER)
            return judge(grants, *(FileUse(verb, p, None, alias, folder) for p, alias in named))
        if self._flags & abi.E_FREE:
            grants = [grant._replace(free=True) for grant in grants]
        return judge(grants, *(ProgramStart(path, self._args, alias) for path, alias in named))

    def _temporary(self, paths: list[str]) -> list[str | None]:
        """For each path, the temporary folder in which the run has made it."""
        folders = policy_of(self._run, self._action).compiled.bound.temporary
        return [
            temporary.folder_of(path, folders) if self._flags & flag else None
            for path, flag in zip(paths, (abi.E_TEMPORARY, abi.E_SECOND_TEMPORARY), strict=False)
        ]

    def _note_places(self) -> None:
        extra, (first, *second) = self.found.extra, self._temporary(self._paths)
        if first:
            extra["temporary"] = first
        if second and second[0]:
            extra["new_temporary"] = second[0]
        undo = policy_of(self._run, self._action).compiled.bound.undo
        paths = map(os.fsencode, self._paths)
        if self._flags & abi.E_UNSEEN and undo and not all(map(undo.skips, paths)):
            extra["unseen"] = True

    def _ask_again(self, typed: list[str]) -> None:
        found, run, action = self.found, self._run, self._action
        real = self._paths
        if self._flags & abi.E_TYPED:
            if not run.view:
                return
            try:
                follows = bool(self._flags & abi.E_FOLLOWS)
                real = [run.view.resolve(path, follows, self._seen.time) for path in typed]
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
