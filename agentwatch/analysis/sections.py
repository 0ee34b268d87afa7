"""One call's part of a report: what was asked and granted, what was done, and the gap."""

from dataclasses import dataclass, field

from agentwatch.analysis.activity import Activity, FoldedEvent, Process
from agentwatch.analysis.grant_use import GrantUse
from agentwatch.analysis.mentions import Mentions
from agentwatch.records.values import Fields


@dataclass
class Section:
    call: Fields | None  # None: what the run did outside any call
    activity: Activity
    granted: list[Fields]
    bases: list[str]  # built-in policies that granted more
    did: list[FoldedEvent]
    unmentioned: list[FoldedEvent] = field(default_factory=list)
    outlived: list[Process] = field(default_factory=list)

    @property
    def unused(self) -> list[Fields]:
        """`everywhere` serves all calls, so one call's not needing it says nothing."""
        if self.call and self.call.get("pruned"):
            return []
        return [g for g in self.granted if not g["used"] and g["scope"] != "everywhere"]

    @property
    def incident(self) -> bool:
        return bool(self.activity.breaches or (self.call and self.call["decision"] == "block"))

    @property
    def model_asked(self) -> Fields | None:
        """The model's own request, seen at the gateway, if the call ran with other arguments."""
        intent = self.call and self.call.get("intent")
        return intent if intent and self.call and intent.get("args") != self.call["args"] else None

    def to_json(self) -> Fields:
        activity = self.activity
        return {
            "type": "call" if self.call else "outside",
            **(self.call or {}),
            "granted": self.granted,
            "granted_by": self.bases,
            "actions": _events(activity.allowed()),
            "breaches": _events(list(activity.breaches)),
            "unmentioned": _events(self.unmentioned),
            "outlived": [_process(process) for process in self.outlived],
            "unused_grants": self.unused,
            "processes": [_process(process) for process in activity.processes.values()],
            "loading": activity.loading.total,
            "omitted": activity.omitted,
        }


def build(call: Fields | None, activity: Activity, usage: GrantUse, run: Fields | None) -> Section:
    args = call["args"] if call else None
    granted = [{**grant.describe(args), "used": grant in usage.used} for grant in usage.own]
    section = Section(call, activity, granted, usage.bases, [])
    mentions = Mentions(args, run["cwd"] if run else None)
    for action in activity.allowed():
        expected = call is None or mentions.cover(action.event)
        (section.did if expected else section.unmentioned).append(action)
    if call and call["ended"]:
        section.outlived = [p for p in activity.processes.values() if _outlived(p, call, run)]
    return section


def _outlived(process: Process, call: Fields, run: Fields | None) -> bool:
    if process.pid == call["pid"]:
        return False
    if process.last["time"] > call["ended"]:
        return True
    # No exit yet. That counts only where none can have been lost.
    return bool(
        process.started and not process.exit and call["complete"] and run and not run["ended"]
    )


def _events(actions: list[FoldedEvent]) -> list[Fields]:
    return [{**action.event, "count": action.count} for action in actions]


def _process(process: Process) -> Fields:
    started, end = process.started or {}, process.exit or {}
    return {
        "pid": process.pid,
        "ppid": process.ppid,
        "program": started.get("path") or process.last["program"],
        "argv": started.get("argv"),
        "ended": end.get("time"),
        "exit_code": end.get("exit_code"),
        "signal": end.get("signal"),
    }
