"""Which scopes bind a call. `judge` in ebpf/judge.h walks the same way."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from agentwatch.policy.judge.profile import Literals, Profile
from agentwatch.policy.judge.rulebook import Rulebook

S = TypeVar("S", bound="Standing")


class Standing(Protocol):
    """What the gate gave a call: a live one, a recorded one, or one that is only imagined."""

    @property
    def profile(self) -> Profile: ...

    @property
    def literals(self) -> Literals: ...

    @property
    def limit(self: S) -> S | None:
        """The call in which the process that opened this one was born."""


class Grant(NamedTuple):
    """What one call may do at one moment, or what the orchestrator may."""

    profile: Profile
    literals: Literals = ()
    free: bool = False  # the process was started by a program that has `children: any` here


def chain_of(call: S | None) -> list[S]:
    """The call, then each call that limits it."""
    calls = []
    while call is not None:
        calls.append(call)
        call = call.limit
    return calls


def grants_of(
    rulebook: Rulebook[Profile],
    call: S | None,
    *,
    in_call: bool = False,
    has_lapsed: Callable[[S], bool] = lambda call: False,
) -> list[Grant]:
    """The grants that must all allow an action: one for each call of `chain_of(call)`.

    With no call it is the orchestrator's. But `in_call` says that the task works for a call that
    is no longer known, and such a task never gets the orchestrator's grant.
    """
    if call is None:
        return [Grant(rulebook.residual if in_call else rulebook.orchestrator)]
    return [
        Grant(rulebook.residual) if has_lapsed(each) else Grant(each.profile, each.literals)
        for each in chain_of(call)
    ]
