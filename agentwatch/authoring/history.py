"""A recorded run, as `learn` and `simulate` take it. Whoever has the store fills it in."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from agentwatch.policy.binding.bind import bind
from agentwatch.policy.binding.disk import Disk
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.binding.network import LocalNetwork
from agentwatch.policy.bound import Bound
from agentwatch.policy.compile.compiler import Compiled, compile_policy
from agentwatch.policy.language.load import Document
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run
from agentwatch.store.query.flows import Flow
from agentwatch.store.sessions import Counted


@dataclass(frozen=True)
class History:
    """Paths, argv and args are exact, not escaped for display."""

    run: Run
    machine: Machine  # as the run was started
    policies: Mapping[str, Bound]  # those that it ran under, by hash
    calls: Mapping[str, Call]  # by uid, oldest first
    events: Callable[[], Iterator[Event]]
    network: LocalNetwork  # a name from /etc/hosts takes no query, so an event may not carry it
    flows: Callable[[], Iterator[Flow]] | None = None  # each reading; None if none were taken
    alerts: tuple[Incident, ...] = ()  # that it raised
    # The calls of a call's session that other runs made before it, and after this seq.
    elsewhere: Callable[[Call, int], list[Counted]] = lambda call, after: []

    @cached_property
    def disk(self) -> Disk:
        return Disk(self.machine)

    def resolve(self, path: str) -> str:
        """A path from a call's arguments, by the symlinks that there are now."""
        return self.disk.resolve(os.path.join(self.disk.cwd, path))

    def gaps(self) -> Iterator[str]:
        """Why the record may not hold all that the run did. Each completes "the run ..."."""
        if self.run.ended is None:
            yield "has not ended; only what is stored so far counts"
        if self.run.lost:
            yield f"lost {self.run.lost} events, which cannot be judged"
        if self.run.lost_unknown:
            yield "may have lost events that nobody counted"
        if self.run.pruned:
            yield "has been pruned, so some of its events may be missing"

    def compiled(self, document: Document) -> Compiled:
        """Another policy, bound as this run would have bound it."""
        return compile_policy(bind(document, self.machine))
