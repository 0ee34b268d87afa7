"""What to add to a policy for one block or breach. Rules are spelt as `learn` spells them."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agentwatch.authoring.allow.draft import Draft
from agentwatch.authoring.history import History
from agentwatch.authoring.learn import anchors, files, requests
from agentwatch.authoring.learn.needs import is_key
from agentwatch.authoring.replay import Level, Replay
from agentwatch.core.layout import RUN_TMP
from agentwatch.core.paths import beneath
from agentwatch.policy import verbs
from agentwatch.policy.bound import GUARD, BoundCheck, FileRule
from agentwatch.policy.judge import checks, literals
from agentwatch.policy.judge.actions import SecretUse
from agentwatch.policy.judge.from_records import outlives, request_of, rule_paths
from agentwatch.policy.judge.profile import Verdict
from agentwatch.policy.judge.redact import MASK
from agentwatch.policy.judge.requests import sendable
from agentwatch.policy.language.load import BUILTIN
from agentwatch.policy.matching import patterns
from agentwatch.policy.matching.index import path_matcher
from agentwatch.policy.mistakes import quote
from agentwatch.records.call import Call
from agentwatch.records.event import Event

GUARDED = f"it is forbidden by {GUARD}, which no policy can lift"


class NoRemedy(Exception):
    """Says why no narrow change of this file permits it."""


class Remedies:
    """`replay` judges by the policy as it was before this draft."""

    def __init__(self, history: History, replay: Replay, draft: Draft) -> None:
        self._history, self._replay, self._draft = history, replay, draft
        self._namer = anchors.Namer(history)
        self._granted: set[tuple[str | None, str, str]] = set()  # call, verb, and path or host
        self.notes: list[str] = []

    def for_block(self, call: Call) -> None:
        rulebook = self._replay.rulebook
        if call.tool not in rulebook.bound.tools or not rulebook.may_use(call.tool, call.role):
            if not is_key(call.tool) or (call.role and not is_key(call.role.strip())):
                raise NoRemedy("no policy can hold the name of this tool or role")
            self._draft.admit(call)
            return
        for check in rulebook.profile(call.tool, call.role).scopes[-1].checks:
            given = call.args.get(check.argument)
            for value in given if isinstance(given, list) else [given]:
                if isinstance(value, str | int | float) and MASK not in str(value):
                    self._pass_check(call, check, value)

    def _pass_check(self, call: Call, check: BoundCheck, value: str | float) -> None:
        try:
            checks.apply(BoundCheck(check.rule, "", allowed_values=check.allowed_values), value)
        except checks.Miss:
            self._draft.widen_checks(call, check.argument, "allowed_values", value)
        if check.paths is None:
            return
        with suppress(checks.Miss):  # it is no path, and so stays blocked
            path = literals.resolved(value, self._history.machine.home, self._history.resolve)
            if not path_matcher(check.paths).matches(path):
                self._draft.widen_checks(call, check.argument, "within", self._spell(path))

    def for_breach(self, event: Event, level: Level, verdict: Verdict) -> None:
        """`event` has at most one path, on which `level` has this verdict."""
        call = self._history.calls.get(level.uid or "")
        if call is None and event.call_uid and event.call_uid not in self._history.calls:
            raise NoRemedy("its call has been pruned from the store")
        if verdict.forbidden:
            self._make_exception(call, event, verdict)
            return
        if call and not is_key(call.tool):
            raise NoRemedy("no policy can hold the name of this tool")
        if call and outlives(event, call) and not self._replay.admissions[call.uid].gate.background:
            self._draft.let_outlive(call)
            self.notes.append(
                f"what outlives a call of {quote(call.tool)} now keeps all its grants"
            )
        elif event.op == "http":
            self._grant_request(call, event, level)
        elif event.path is None:
            self._grant_address(call, event)
        elif event.tried == "exec":
            self._draft.grant(call, "exec", self._program(event, level))
            self._granted.add((level.uid, "read", event.path))
        elif event.tried in ("connect", "listen"):
            name = event.path if event.path.startswith("@") else self._name(rule_paths(event)[0])
            self._draft.grant(call, event.tried, "unix:" + anchors.spell_socket(name))
        else:
            self._grant_file(call, event, rule_paths(event)[0])

    def _grant_file(self, call: Call | None, event: Event, path: str) -> None:
        verb, uid = verbs.OF_OP[event.tried], call.uid if call else None
        if (uid, verb, path) in self._granted:
            return
        if verb == "write" and path == "/":
            raise NoRemedy("only a grant of the whole file system would permit it")
        is_alone = os.path.isdir(path) and event.tried not in ("mkdir", "rename")
        rule = files.alone(self._name(path), verb) if is_alone else self._spell(path)
        self._draft.grant(call, verb, rule)
        self._granted.update((uid, implied, path) for implied in verbs.on_files(verb, False))

    def _grant_request(self, call: Call | None, event: Event, level: Level) -> None:
        bare = replace(event, secret=None, withheld=None)
        rule, use = requests.exact(event), request_of(event)
        if not rule or not use:
            raise NoRemedy("no rule can name it")
        if not self._replay.judge(bare, level).allowed:
            self._draft.grant(call, "http", rule)
        known = [each.name for each in sendable(self._replay.rulebook.bound, use.origin)]
        for name in event.secrets:
            if name not in known:
                raise NoRemedy(
                    f"{use.origin} is not in the `send_to` of {name}; add it by hand, if that"
                    " origin is to have the value"
                )
            if not level.grant.profile.judge_secret(SecretUse(name, use.origin)).allowed:
                self._draft.grant(call, "secrets", name)
                self.notes.append(
                    f"this lets {name} go with any request that the scope may send to its origins"
                )

    def _grant_address(self, call: Call | None, event: Event) -> None:
        try:
            host = self._namer.host(event)
        except ValueError as error:
            raise NoRemedy(f"no rule can name it: {error}") from None
        verb = "listen" if event.tried == "listen" else "connect"
        key = call.uid if call else None, verb, host
        if event.port or verb == "listen":
            self._draft.grant(call, verb, f"{host}:{event.port or 0}")
        elif key not in self._granted:
            self._draft.grant(call, verb, host)
            self.notes.append(f"the run was stopped before it chose a port of {host}; add one")
        self._granted.add(key)

    def _program(self, event: Event, level: Level) -> Any:
        """Where the policy lets this program have only certain arguments, it gets just these."""
        path = event.paths[0]
        self._name(path)
        program = self._namer.program(event)
        if not any(
            rule.args is not None and not rule.forbid and path_matcher(rule.patterns).matches(path)
            for scope in level.grant.profile.scopes
            for rule in scope.files
            if not rule.rule.startswith(BUILTIN)
        ):
            return program
        if event.cut:
            raise NoRemedy("its arguments are too long for a rule")
        words = [patterns.spell(word).replace(MASK, "*") for word in (event.argv or ())[1:]]
        return {"program": program, "args": [words]}

    def _make_exception(self, call: Call | None, event: Event, verdict: Verdict) -> None:
        where, (rule,) = str(verdict.rule), verdict.sources
        file = where.rpartition(":")[0]
        if verdict.guard:
            raise NoRemedy(GUARDED)
        if file != self._replay.rulebook.bound.name:
            self._lift(call, event, where, getattr(rule, "liftable", False))
            return
        if isinstance(rule, FileRule) and not rule.text.startswith("unix:"):
            path = event.known_as or event.paths[0]
            spelt, inside = self._spell(path), None
            if os.path.isdir(path) and path_matcher(rule.patterns).matches(path + "/x"):
                inside = spelt.rstrip("/") + "/*/**"
            if self._draft.make_exception(call, rule, spelt, inside):
                self.notes.append(
                    f"the exception at {where} holds wherever that forbid does, so a wider grant"
                    f" may now reach {quote(spelt)} too"
                )
                return
        raise NoRemedy(f"it is forbidden by {where}, which takes no exception; narrow that rule")

    def _lift(self, call: Call | None, event: Event, where: str, liftable: bool) -> None:
        if not liftable and where.startswith(BUILTIN):
            raise NoRemedy(f"it is forbidden by {where}, which no policy that extends it can lift")
        if not liftable:
            raise NoRemedy(f"it is forbidden by {where}, a base; only a change there can lift that")
        verb, path = (
            verbs.OF_OP.get(event.tried, "connect"),
            event.known_as or next(iter(event.paths), ""),
        )
        if verb not in ("read", "write") or os.path.isdir(path) or (call and not is_key(call.tool)):
            raise NoRemedy(f"it is forbidden by {where}; a `lift` of your own makes an exception")
        self._draft.lift(call, verb, self._spell(path))
        self.notes.append(
            f"this lifts {where} for {quote(path)}; check that it is safe to hand over"
        )

    def _spell(self, path: str) -> str:
        return anchors.spell(self._name(path))

    def _name(self, path: str) -> str:
        if not path.startswith("/") or not anchors.fits(path):
            raise NoRemedy("no rule can name it")
        # A rule follows symlinks, and the agent may have planted one since.
        elsewhere = beneath(path, "/proc") or beneath(path, RUN_TMP)
        if not elsewhere and (real := os.path.realpath(path)) != path:
            raise NoRemedy(f"a symlink leads from there to {real}, which a rule would grant too")
        return self._namer.name(path)


def by_path(event: Event) -> list[Event]:
    """Each end of a rename or a link as an event of its own."""
    if event.new_path is None:
        return [event]
    first = replace(event, new_path=None, new_temporary=None)
    return [first, replace(first, path=event.new_path, temporary=event.new_temporary)]
