"""A shell command is a call from the start of its shell to its end. The kernel attributes it."""

import os
from collections.abc import Mapping

from agentwatch.agents.base import NOTES, HookEvent, ShellStart, WiringNotes
from agentwatch.core import landlock
from agentwatch.core.client import CallOutcome
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import RUN_AGENTS
from agentwatch.core.tracing.traceparent import VARIABLE
from agentwatch.core.wire import Message
from agentwatch.daemon.agents.orders import LinkEnding, Orders
from agentwatch.daemon.agents.visit import LinkVisit
from agentwatch.daemon.calls import notices
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.calls.requests import AgentTerms
from agentwatch.daemon.state.live import LiveRun
from agentwatch.policy.compile.confinement import SandboxLimits
from agentwatch.policy.matching import patterns
from agentwatch.shim import environment

_SHORTEST_KEY = 16  # a shorter value is dropped only under the key's own name
_ALL = landlock.READ | landlock.LIST | landlock.EXEC


def start(visit: LinkVisit, name: str) -> Orders:
    agent, request, run = visit.agent, visit.request, visit.run
    asked, notes = agent.shell_start(name, request.argv, request.env), WiringNotes.of(request.env)
    env = _unwired(request.env, notes)
    program = _find(run, asked.program, env)
    if asked.helps:
        return _help(visit, asked).start(program, asked.argv, env, asked.cwd)
    if asked.command is None:
        return Orders().start(program, asked.argv, env, asked.cwd)
    if not run.is_heard and not asked.by_user:
        raise visit.stop_run(
            f"it has started a command, but none of its hooks. {agent.why_no_hooks}"
        )
    with run.lock:
        event = visit.conversation.take_command(asked.command, asked.id)
    event = event or HookEvent("before", "", agent.shell_tools[0], asked.id)
    if str(event.args.get("command")).strip() != asked.command.strip():
        event = event._replace(args=event.args | {"command": asked.command})
    limits = _resolved(run, asked.limits or agent.limits(notes, event.args))
    if limits and not run.audit:
        visit.runs.expect_sandbox(run, limits)
    answer = visit.begin(event, AgentTerms(limits=None if run.audit else limits))
    env[VARIABLE] = answer["traceparent"]
    if not run.audit:
        keys = _keys(request.env, [*agent.keys, *notes.keys])
        dropped = [
            *answer["drop_env"],
            *(environment.SECRET_NAMES * (answer["isolate"] == "process")),
        ]
        env = {k: v for k, v in environment.without(dropped, env).items() if k not in keys}
    orders = Orders().in_call(answer["token"], answer["uid"])
    return _confined(orders, run, answer, limits).start(program, asked.argv, env, asked.cwd)


def end(calls: Calls, run: LiveRun, pid: int, ending: LinkEnding) -> Orders:
    """A pipeline can hide a failure, so the model hears of any breach."""
    outcome: CallOutcome = "raised" if ending.status else "returned"
    outcome = "killed" if os.WTERMSIG(ending.status & 0xFFFF) else outcome
    call = run.open.get(ending.uid)
    calls.end(run, pid, {"uid": ending.uid, "outcome": outcome})
    told = call and call.breaches and notices.for_the_model(call, run.audit)
    return Orders().say(told) if told else Orders()


def _help(visit: LinkVisit, asked: ShellStart) -> Orders:
    """A sandboxed helper joins the call that it works for. With none open, it is the agent's."""
    run, limits = visit.run, _resolved(visit.run, asked.limits)
    if limits and not run.audit:
        visit.runs.expect_sandbox(run, limits)
    with run.lock:
        serving = [each for each in visit.conversation.inferred if each.call.granted]
        serving = [each for each in serving if each.reach.writes] or serving
        if not serving or not limits or run.audit:
            return _writes_within(Orders(), limits)
        visit.calls.slots.limit(run, serving[-1].call, limits)
    return Orders().in_call(serving[-1].answer["token"], None)


def _confined(
    orders: Orders, run: LiveRun, answer: Message, limits: SandboxLimits | None
) -> Orders:
    """Any ruleset also keeps the command from the agent's memory and environment in /proc."""
    if "trees" not in answer:
        return _writes_within(orders, limits)
    return orders.confine([*answer["trees"], *answer["extra_trees"]], own=True, lonely=bool(limits))


def _writes_within(orders: Orders, limits: SandboxLimits | None) -> Orders:
    """As much of the limits as Landlock can say, for where no call's scopes hold them."""
    if not limits:
        return orders
    writable = [patterns.split(each)[0] for access, each in limits.places if access == "write"]
    trees = [(path, _ALL | landlock.WRITE) for path in (*writable, "/dev") if os.path.exists(path)]
    return orders.confine([("/", _ALL), *trees], own=False, lonely=True)


def _resolved(run: LiveRun, limits: SandboxLimits | None) -> SandboxLimits | None:
    if not limits:
        return None
    places = []
    for access, pattern in limits.places:
        start, rest = patterns.split(pattern)
        for path in dict.fromkeys((start, run.resolve(start))):
            places.append((access, patterns.join(path, "" if rest == "**" else rest)))
    return limits._replace(places=tuple(places))


def _unwired(given: Mapping[str, str], notes: WiringNotes) -> dict[str, str]:
    """The environment as it would be outside a run."""
    env = {k: v for k, v in {**given, **notes.restore, NOTES: None}.items() if v is not None}
    if env.get("LD_PRELOAD", "").startswith(RUN_AGENTS):
        del env["LD_PRELOAD"]
    if "PATH" in env:
        env["PATH"] = ":".join(p for p in env["PATH"].split(":") if not p.startswith(RUN_AGENTS))
    return env


def _keys(env: Mapping[str, str], names: list[str]) -> set[str]:
    """The variables that hold a model's key, under any name."""
    named = {name for name in env if environment.is_dropped(names, name)}
    values = {env[name] for name in named if len(env[name]) >= _SHORTEST_KEY}
    return named | {name for name, value in env.items() if value in values}


def _find(run: LiveRun, program: str, env: Mapping[str, str]) -> str:
    if "/" in program:
        return program
    for folder in env.get("PATH", os.defpath).split(":"):
        if folder.startswith("/") and run.view and run.view.exists(f"{folder}/{program}"):
            return f"{folder}/{program}"
    raise AgentwatchError(f"{program} is not on the agent's PATH")
