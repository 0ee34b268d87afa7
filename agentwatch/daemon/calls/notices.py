"""The few lines that tell a model, and a person, what was stopped."""

import itertools

from agentwatch.agents.known import AGENTS
from agentwatch.analysis import tool_rules
from agentwatch.analysis.threats import file_effects
from agentwatch.core.layout import Layout
from agentwatch.core.wire import Message
from agentwatch.daemon.recording import changed_files
from agentwatch.daemon.state.live import LiveCall, LiveRun
from agentwatch.policy.bound import GUARD, SANDBOX, Bound
from agentwatch.policy.judge.from_records import UNRESOLVED
from agentwatch.records import outcomes, quoting, summary
from agentwatch.records.run import Run
from agentwatch.store.query.reader import Reader

_INCIDENTS_SHOWN = 5
_SIGNALS_SHOWN = 3
_TAMPERING_SEEN = 100
_HOW_TO_CALL = (
    "Calls come from a supported framework, `@agentwatch.tool`, "
    "or `agentwatch call`, `mcp` or `hook`"
)
# Few people know that AddressSanitizer traces its own process.
_ABOUT_PTRACE = (
    "no process in a run may trace another, so run debuggers outside it. "
    "A program built with -fsanitize=address works with ASAN_OPTIONS=detect_leaks=0"
)


def for_the_model(call: LiveCall, audit: bool) -> str | None:
    """None in audit mode, where the agent is to behave as it would unwatched."""
    if audit:
        return None
    breaches = "; ".join(
        f"{each['op']} of {each['target']}"
        f" {outcomes.breach_fate(each['outcome'], prevented=None).told} (rule {each['rule']})"
        for each in call.breaches
    )
    told = f"agentwatch: call {call.id} of {call.tool} breached policy: {breaches}. "
    if all((each["op"], each["target"]) == ("tamper", "ptrace") for each in call.breaches):
        return f"{told}Under any policy {_ABOUT_PTRACE}."
    told += "Trying again will not help; go on without it."
    if all(each["rule"] in (GUARD, SANDBOX, UNRESOLVED) for each in call.breaches):
        return told
    command = f"agentwatch policy allow {summary.incident_id(0, call.no)}"
    return f"{told} If it is needed, the user can run `{command}` to see what would permit it."


def of_withheld(call: LiveCall, path: str, rule: str | None) -> str:
    return (
        f"agentwatch: the result of call {call.id} of {call.tool} is withheld, as it shows {path}, "
        f"which is forbidden (rule {rule}). Leave that file out, or search with a shell command."
    )


def of_wiring(layout: Layout, run: LiveRun, reply: Message) -> Message:
    """The run's last words, with those on its coding agent or its framework."""
    if run.fault:
        return reply | {"warnings": [], "summary": [run.fault, *reply["summary"]]}
    if run.unwatched:
        return reply | {"warnings": [f"some tools may have run with no calls: {run.unwatched}"]}
    if run.agent and not run.is_heard and changed_files.has_files(layout, run.id):
        agent = AGENTS[run.agent]
        warning = (
            f"files were changed, but no hook of {agent.title} has reported. If it has used tools, "
            f"they were no calls. {agent.why_no_hooks}"
        )
        return reply | {"warnings": [warning]}
    return reply | {"warnings": []} if run.agent and run.is_heard else reply


def of_run(layout: Layout, run_id: str, bound: Bound | None, count_blocked: bool) -> Message:
    """`bound` is the run's last policy, if the daemon still had it.

    Counting the blocked calls visits every call, so it is done only for a run that needs it.
    """
    with Reader(layout) as reader:
        run, counts = reader.find_run(run_id), reader.counts(run=run_id)
        incidents = list(
            itertools.islice(reader.incidents(run=run_id, grouped=True), _INCIDENTS_SHOWN + 1)
        )
        blocked = {"blocked": reader.count_blocked(run_id)} if count_blocked else {}
        files = _file_signals(reader, run)
        tampering = reader.events(run=run_id, breaches=True, ops=("tamper",), last=_TAMPERING_SEEN)
        traced = bool(incidents) and any(event.syscall == "ptrace" for event in tampering)
        unapplied = None
        if not any(reader.calls(run=run_id, last=1)):
            unapplied = tool_rules.unapplied(bound or Bound.from_json(reader.bound(run_id)))
    totals = [outcomes.counted(counts.events, "event"), outcomes.counted(counts.breaches, "breach")]
    totals += [f"{run.lost:,} events LOST"] if run.lost else []
    totals += [outcomes.unknown_loss(run)] if run.lost_unknown else []
    lines = [f"run {run_id} ({run.engine}, {run.mode}): {', '.join(totals)}"]
    if run.stopped_by:
        lines.insert(0, outcomes.stop_notice(run_id, run.stopped_by, run.stop_reason))
    lines += [f"  {each.id}  {summary.with_repeats(each)}" for each in incidents[:_INCIDENTS_SHOWN]]
    if incidents:
        more = "more incidents are in" if len(incidents) > _INCIDENTS_SHOWN else "see"
        lines.append(f"{more} `agentwatch report --run {run_id}`")
    if stopped := next((each for each in incidents if each.alert is None), None):
        which = "it" if len(incidents) == 1 else "the first" if stopped is incidents[0] else "that"
        lines.append(f"`agentwatch policy allow {stopped.id}` shows what would permit {which}")
    lines += [_ABOUT_PTRACE] if traced else []
    warnings = [f"{unapplied}. {_HOW_TO_CALL}"] if unapplied else []
    return {
        **counts._asdict(),
        **blocked,
        "lost": run.lost,
        "lost_unknown": run.lost_unknown,
        "warnings": warnings,
        "summary": lines + files + changed_files.told(layout, run_id),
    }


def _file_signals(reader: Reader, run: Run) -> list[str]:
    told = [
        f"signal: call {quoting.name(call.id)} {signal['detail']}"
        for call in reader.signalled_calls(run, file_effects.KINDS, _SIGNALS_SHOWN + 1)
        for signal in call.signals
        if signal["kind"] in file_effects.KINDS
    ]
    told += [f"signal: the run {signal['detail']}" for signal in run.signals or ()]
    if len(told) > _SIGNALS_SHOWN:
        told[_SIGNALS_SHOWN:] = [f"more signals are in `agentwatch report --run {run.id}`"]
    return told
