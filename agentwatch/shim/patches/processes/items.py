"""Work that takes its call along to a worker process which belongs to no call."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from agentwatch.core.tag import from_token
from agentwatch.shim.context import OpenCall, run_as
from agentwatch.shim.rulesets import CallRulesets


class _Ticket(NamedTuple):
    tool: str
    id: str | None
    token: tuple[int, int]
    drop_env: list[str]
    grant: CallRulesets | None


class PoolItem:
    """Is pickled in place of the function, and called in the worker."""

    def __init__(self, call: OpenCall, function: Callable[..., Any]) -> None:
        token = call.tag[0].value, call.tag[1].value
        self._ticket = _Ticket(call.tool, call.id, token, call.drop_env, call.grant)
        self._function = function
        self._call = call  # while its work is pending, a background call keeps its grant

    def __getstate__(self) -> dict[str, Any]:
        return {"_ticket": self._ticket, "_function": self._function}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # This installs the patches, of which a worker that was not forked may have had no need.
        importlib.import_module("agentwatch.shim.calls")
        ticket = self._ticket
        call = OpenCall(ticket.tool, {}, ticket.id)
        call.tag, call.drop_env, call.grant = (
            from_token(*ticket.token),
            ticket.drop_env,
            ticket.grant,
        )
        try:
            return run_as(call, self._function, *args, **kwargs)
        finally:
            call.close()


class ChargedInitializer:
    """That of a shared pool which a tool made. It works for whoever used the pool last."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = self._work = function

    def charge_to(self, call: OpenCall | None) -> None:
        self._work = PoolItem(call, self._function) if call else self._function

    def __call__(self, *args: Any) -> None:
        self._work(*args)
