"""Stored calls and events, in the terms that the judge takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agentwatch.policy import verbs
from agentwatch.policy.bound import GUARD
from agentwatch.policy.judge import requests
from agentwatch.policy.judge.actions import (
    Action,
    AddressUse,
    FileUse,
    HttpUse,
    Lookup,
    ProgramStart,
    SecretUse,
)
from agentwatch.policy.judge.profile import Literals, Profile
from agentwatch.policy.judge.rulebook import Rulebook
from agentwatch.policy.judge.scopes import Grant, grants_of
from agentwatch.policy.temporary import alias, folder_of
from agentwatch.records.call import Call
from agentwatch.records.event import Event

# The rule of a breach whose path the kernel could not tell.
UNRESOLVED = "agentwatch:unresolved"


@dataclass(eq=False, slots=True)
class RecordedCall:
    """A `Standing`: a stored call with what a gate gave it, then or under another policy."""

    record: Call
    profile: Profile
    literals: Literals
    background: bool
    limit: "RecordedCall | None"

    def has_lapsed_by(self, event: Event) -> bool:
        return outlives(event, self.record) and not self.background


def outlives(event: Event, call: Call) -> bool:
    return call.ended is not None and event.time > call.ended


def limit_of(call: Call, find: Callable[[str], Call | None]) -> Call | None:
    """The nearest call above this one that another process opened. `find` takes a uid."""
    above: Call | None = call
    while above and above.pid == call.pid:
        above = find(above.parent) if above.parent else None
    return above


def grants_at(rulebook: Rulebook[Profile], event: Event, call: RecordedCall | None) -> list[Grant]:
    return grants_of(
        rulebook,
        call,
        in_call=event.call_uid is not None,
        has_lapsed=lambda each: each.has_lapsed_by(event),
    )


def named_events(call: Call, temporary: Sequence[str]) -> list[Event]:
    """What an inferred call's arguments name, as if the kernel had seen it tried."""
    return [
        Event(
            seq=-2 - place,
            time=call.started,
            run=call.run,
            call=call.id,
            call_uid=call.uid,
            tool=call.tool,
            pid=0,
            tid=0,
            ppid=0,
            program=None,
            verdict="breach" if call.blocked else "allow",
            rule=None,
            outcome="denied" if call.blocked else "ok",
            prevented=call.blocked or None,
            temporary=folder_of(named.get("path", ""), temporary),
            **named,
        )
        for place, named in enumerate(call.named or ())
    ]


def is_named(call: Call, event: Event) -> bool:
    """Whether the gate of an inferred call has judged this. The rest was the orchestrator's."""
    hosts = {event.host, event.address} - {None}
    return any(
        each.get("path") in event.paths
        or not hosts.isdisjoint((each.get("host"), each.get("address")))
        for each in call.named or ()
    )


def is_settled(event: Event) -> bool:
    """Whether no policy has a say: an exit, a refused syscall, a pipe, or a path not known."""
    if event.rule == UNRESOLVED or event.tried in ("exit", "tamper", "syscall"):
        return True
    if event.op == "http":
        return event.rule == GUARD or request_of(event) is None
    unnamed = event.path_resolved is False and event.rule is None
    return unnamed and not event.errno and not event.is_breach


def request_of(event: Event, names: Sequence[str] = (), own: bool = False) -> HttpUse | None:
    """None if it was malformed, or a mask has made it so."""
    try:
        return requests.request(event.method or "", event.url or "", event.address, names, own)
    except ValueError:
        return None


def actions_of(
    event: Event, *, names: Sequence[str] = (), own: bool = False, known_as: str | None = None
) -> list[Action]:
    """For an event that is not settled. The keywords add what the record does not hold."""
    op = event.tried
    if op == "http" and (use := request_of(event, names, own)):
        return [use, *(SecretUse(name, use.origin) for name in event.secrets)]
    if op == "resolve":
        return [Lookup(event.host or "")]
    if event.address is not None or (op == "connect" and event.host):
        named = (event.host, *names) if event.host else names
        return [AddressUse(op, event.address, event.port or 0, named, own)]
    if op == "exec":
        return [
            ProgramStart(
                event.path or "", (event.argv or ())[1:], alias(event.path or "", event.temporary)
            )
        ]
    earlier = (event.known_as or known_as) if op in ("read", "write") else None
    is_folder = op == "mkdir" or bool(event.folder)
    if (path := event.path) is not None and event.new_path is None:
        return [FileUse(verbs.OF_OP[op], path, earlier, alias(path, event.temporary), is_folder)]
    return [
        FileUse(verbs.OF_OP[op], path, earlier, alias(path, folder), is_folder)
        for path, folder in zip(event.paths, (event.temporary, event.new_temporary), strict=False)
    ]


def rule_paths(event: Event) -> list[str]:
    """Its paths as a rule would name them."""
    folders = event.temporary, event.new_temporary
    return [alias(path, at) or path for path, at in zip(event.paths, folders, strict=False)]
