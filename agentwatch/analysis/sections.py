"""One call's part of a report: what was asked and granted, what was done, and the gap."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from agentwatch.analysis.activity import Activity, FoldedEvent, Process
from agentwatch.analysis.changed_files import CallFiles
from agentwatch.analysis.grant_use import GrantUse
from agentwatch.analysis.mentions import Mentions
from agentwatch.records import outcomes
from agentwatch.records.call import Call, Signal
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run
from agentwatch.records.values import Fields

_AGENTS_SCRIPTS = ("source ", "shopt -u ")  # how Claude Code's and Gemini CLI's begin


@dataclass(frozen=True)
class ReportedGrant:
    verb: str
    target: str
    rule: str
    scope: str
    used: bool | None = None  # by one call; None in the list for a whole run

    def to_json(self) -> Fields:
        data = {"verb": self.verb, "target": self.target, "rule": self.rule, "scope": self.scope}
        return data if self.used is None else {**data, "used": self.used}


@dataclass
class Section:
    run: Run | None  # None: a call that a gateway saw outside any run
    call: Call | None  # None: what the run did outside any call
    activity: Activity
    granted: list[ReportedGrant]
    bases: list[str]  # built-in policies that granted more
    did: list[FoldedEvent] = field(default_factory=list)
    unmentioned: list[FoldedEvent] = field(default_factory=list)
    outlived: list[Process] = field(default_factory=list)
    files: CallFiles = field(default_factory=CallFiles)
    alerts: list[Incident] = field(default_factory=list)
    partial: bool = False  # it has only the events of a time window

    @property
    def unused(self) -> list[ReportedGrant]:
        """Leaves out `everywhere`: it serves all calls, so no one call is expected to use it."""
        if self.partial or (self.call and self.call.pruned):
            return []
        return [grant for grant in self.granted if not grant.used and grant.scope != "everywhere"]

    @property
    def incident(self) -> bool:
        return bool(self.activity.breaches or self.alerts or (self.call and self.call.blocked))

    @property
    def signals(self) -> list[Signal]:
        if self.call:
            return self.call.signals
        return (self.run and self.run.signals) or []

    @property
    def state(self) -> outcomes.CallState:
        breaches = self.activity.breaches.total
        if self.call:
            return outcomes.call_state(self.call, self.run, breaches)
        return "BREACH" if breaches else "ok"

    @property
    def decision(self) -> str | None:
        """What the gate or a person said, unless the call was simply allowed."""
        call = self.call
        if call and (call.decision != "allow" or call.pending or call.approver):
            return outcomes.decision(call, self.run)
        return None

    @property
    def model_asked(self) -> dict[str, object] | None:
        """The arguments that a gateway saw the model ask for, if the call ran with others."""
        if self.call is None or not self.call.intent:
            return None
        asked = self.call.intent.get("args", {})
        return None if asked == self.call.args else asked

    def to_json(self) -> Fields:
        head: Fields = {"type": "outside", "signals": self.signals}
        if self.call:
            head = {"type": "call", **self.call.to_json()}
            if self.run and self.run.audit:
                head["audit"] = True
        activity = self.activity
        return {
            **head,
            "granted": [grant.to_json() for grant in self.granted],
            "granted_by": self.bases,
            "actions": _actions_json(activity.allowed()),
            "breaches": _actions_json(activity.breaches),
            "alerts": [alert.id for alert in self.alerts],
            "unmentioned": _actions_json(self.unmentioned),
            "outlived": [_process_json(process) for process in self.outlived],
            "unused_grants": [grant.to_json() for grant in self.unused],
            "processes": [_process_json(process) for process in activity.processes.values()],
            "changes": [one.to_json() for one in self.files.shown],
            "changes_omitted": self.files.omitted,
            "loading": activity.loading.total,
            "omitted": activity.omitted,
        }


def build(call: Call | None, activity: Activity, usage: GrantUse, run: Run | None) -> Section:
    args = call.args if call else None
    granted = [
        ReportedGrant(**grant.describe(args), used=usage.has_used(grant)) for grant in usage.own
    ]
    section = Section(run, call, activity, granted, usage.bases)
    mentions = Mentions(args, run.cwd if run else None)
    for action in activity.allowed():
        if call and not section.did and (shell := _without_script(action, call)):
            section.did.append(shell)
            continue
        expected = call is None or mentions.cover(action.event)
        (section.did if expected else section.unmentioned).append(action)
    if call:
        section.outlived = [p for p in activity.processes.values() if _outlived(p, call, run)]
    return section


def _without_script(action: FoldedEvent, call: Call) -> FoldedEvent | None:
    """The shell of a coding agent's command, less the long script that the agent wraps that in."""
    event, command = action.event, call.args.get("command")
    *start, script = event.argv or [""]
    if event.op != "exec" or event.ppid != call.pid or start[-1:] != ["-c"]:
        return None
    if not isinstance(command, str) or not script.startswith(_AGENTS_SCRIPTS):
        return None
    if command.strip() not in script and command.replace("'", "'\"'\"'") not in script:
        return None
    return FoldedEvent(replace(event, argv=[*start, f"… {command} …"]), action.count)


def _outlived(process: Process, call: Call, run: Run | None) -> bool:
    if not call.ended or process.pid == call.pid:
        return False
    if process.last.time > call.ended:
        return True
    # A missing exit means that it still runs only if the run goes on and no event was lost.
    return bool(process.started and not process.exit and call.complete and run and not run.ended)


def _actions_json(actions: Iterable[FoldedEvent]) -> list[Fields]:
    return [action.to_json() for action in actions]


def _process_json(process: Process) -> Fields:
    started, end = process.started, process.exit
    return {
        "pid": process.pid,
        "ppid": process.ppid,
        "program": (started and started.path) or process.last.program,
        "argv": started.argv if started else None,
        "ended": end.time if end else None,
        "exit_code": end.exit_code if end else None,
        "signal": end.signal if end else None,
    }
