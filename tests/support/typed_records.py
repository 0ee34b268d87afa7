"""Typed records with ordinary values, for tests that care about a few fields only."""

from typing import Any

from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.run import Run

TIME = "2026-01-01T00:00:00.000000Z"


def an_event(**changes: Any) -> Event:
    owner = {"run": "run1", "call": None, "call_uid": None, "tool": None}
    process = {"pid": 100, "tid": 100, "ppid": 1, "program": "/usr/bin/python3"}
    action = {"op": "read", "verdict": "allow", "rule": None, "outcome": "ok", "prevented": None}
    return Event(**{"seq": 1, "time": TIME, **owner, **process, **action, **changes})


def a_call(**changes: Any) -> Call:
    asked = {"uid": "uid1", "id": "call_1", "run": "run1", "tool": "shell", "args": {}}
    return Call(**{**asked, "decision": "allow", "started": TIME, "begin_seq": 1, **changes})


def a_run(**changes: Any) -> Run:
    place = {"machine": "box", "user": "ann", "command": ["agent"], "cwd": "/home/ann"}
    watch = {"policy_sha256": "ab" * 32, "engine": "tracepoint", "mode": "enforce"}
    start = {"id": "run1", "name": None, "started": TIME, "begin_seq": 1}
    return Run(**{**start, **place, **watch, **changes})
