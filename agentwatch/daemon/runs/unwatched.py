"""A framework that no adapter can enter may run only where that leaves no rule unapplied."""

from agentwatch.agents.known import AGENTS
from agentwatch.core.layout import Layout
from agentwatch.core.wire import Message
from agentwatch.daemon.state import saved
from agentwatch.daemon.state.live import LiveRun
from agentwatch.policy.bound import Bound

_LOOKED_AT, _LONGEST = 4096, 300  # characters of an adapter's words
# What `run` uses when it is given no policy. Nobody has asked for their rules on tools.
_USUAL = tuple(f"builtin:{name}:" for name in ("credentials", "coding-agent", *AGENTS))


def ask(layout: Layout, run: LiveRun, pid: int, message: Message) -> Message:
    """An adapter tells of its `problem`. With no `obstacle`, the program may go on."""
    with run.lock:
        compiled = run.policy.compiled
        if rule := not run.audit and _rule_for_tools(compiled.bound):
            return {"obstacle": f"The policy has rules for tools, such as {rule}"}
        if run.unwatched is None:
            run.unwatched = compiled.redact(str(message.get("problem"))[:_LOOKED_AT])[:_LONGEST]
            saved.save(layout, run)
    return {"obstacle": None}


def why_not_reloadable(run: LiveRun, bound: Bound) -> str | None:
    if run.unwatched is None or run.audit or not (rule := _rule_for_tools(bound)):
        return None
    return f"it has rules for tools, such as {rule}, and in this run agentwatch {run.unwatched}"


def _rule_for_tools(bound: Bound) -> str | None:
    every = bound.every_tool
    places = [tool.scope.where for tool in bound.tools.values()]
    places += [rule.rule for rule in every.written_rules() if not rule.rule.startswith(_USUAL)]
    if bound.rego:
        return "`rego`"
    if places:
        return f"that at {places[0]}"
    settings = {
        "unknown_tools: block": bound.unknown_tools == "block",
        f"isolate: {bound.isolate}": bound.isolate in ("thread", "process"),
        "drop_env": every.drop_env,
    }
    return next((f"`{key}`" for key, is_set in settings.items() if is_set), None)
