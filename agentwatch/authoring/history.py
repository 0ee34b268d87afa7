"""A recorded run, as `learn` and `simulate` take it. Whoever has the store fills it in."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agentwatch.policy.binding.bind import bind
from agentwatch.policy.binding.disk import Disk
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.bound import Bound
from agentwatch.policy.compile.compiler import Compiled, compile_policy
from agentwatch.policy.language.load import Document

Record = dict[str, Any]


@dataclass(frozen=True)
class History:
    """Paths, argv and args are exact, not escaped for display."""

    run: Record
    machine: Machine  # as the run was started
    policies: Mapping[str, Bound]  # those that it ran under, by hash
    calls: Mapping[str, Record]  # by uid, oldest first
    events: Callable[[], Iterator[Record]]
    hosts: Mapping[str, Sequence[str]]  # the names that /etc/hosts gives each address

    @cached_property
    def disk(self) -> Disk:
        return Disk(self.machine)

    def resolve(self, path: str) -> str:
        """A path from a call's arguments, by the symlinks that there are now."""
        return self.disk.resolve(os.path.join(self.disk.cwd, path))

    def compiled(self, document: Document) -> Compiled:
        """Another policy, bound as this run would have bound it."""
        return compile_policy(bind(document, self.machine))

    def limit_of(self, call: Record) -> Record | None:
        """The call in which this call's process was born, and whose grant therefore caps it."""
        parent = self.calls.get(call["parent"])
        while parent and parent["pid"] == call["pid"]:
            parent = self.calls.get(parent["parent"])
        return parent


def outlives(event: Record, call: Record) -> bool:
    return call["ended"] is not None and bool(event["time"] > call["ended"])


def op_of(event: Record) -> str:
    """For an action on one of agentwatch's own files, what was tried rather than `tamper`."""
    return str(event.get("attempted") or event["op"])


def paths_of(event: Record) -> list[str]:
    return [event[key] for key in ("path", "new_path") if event.get(key) is not None]
