"""Records to fill a store with, made without a daemon or a kernel."""

from contextlib import closing
from typing import Any

from agentwatch.core.layout import Layout
from agentwatch.records import times
from agentwatch.records.undo import UndoRecord
from agentwatch.store.write import changes
from agentwatch.store.write.event_row import Actor, EventRow, Kind
from agentwatch.store.write.incidents import actions, opening
from agentwatch.store.write.writer import Writer

SECOND = 1_000_000_000
START = 1_767_225_600 * SECOND  # 2026-01-01T00:00:00Z
POLICY = "ab" * 32

Record = tuple[str, dict[str, Any]]


def policy(text: str = "version: 1\n", sha256: str = POLICY) -> Record:
    return "policy", {"sha256": sha256, "text": text}


def run_start(no: int = 1, **changes: Any) -> Record:
    return "run_start", {
        "no": no,
        "id": f"run{no:04d}",
        "name": None,
        "machine": "box",
        "user": "ann",
        "command": ["python", "agent.py"],
        "cwd": "/home/ann",
        "policy_sha256": POLICY,
        "bound": {"rules": []},
        "engine": "tracepoint",
        "mode": "enforce",
        "started": START,
        **changes,
    }


def run_end(no: int = 1, **changes: Any) -> Record:
    return "run_end", {"no": no, "ended": START + 9 * SECOND, "exit_code": 0, "lost": 0, **changes}


def call_begin(no: int = 1, **changes: Any) -> Record:
    return "call_begin", {
        "no": no,
        "uid": f"uid{no}",
        "id": f"call_{no}",
        "run": 1,
        "parent": None,
        "tool": "shell",
        "role": "Researcher",
        "args": {"command": "ls"},
        "decision": "allow",
        "reason": None,
        "approver": None,
        "signals": [],
        "policy_sha256": POLICY,
        "started": START + SECOND,
        "pid": 100,
        "grants": [],
        "taints": [],
        "refuses": [],
        "source": None,
        "origin": "agent",
        "pending": False,
        **changes,
    }


def approval(call: int, **changes: Any) -> Record:
    fields = {"decision": "allow", "reason": "approved", "approver": "bob"}
    return "approval", {"call": call, **fields, "time": START + 2 * SECOND, **changes}


def call_end(no: int = 1, **changes: Any) -> Record:
    fields = {"result_sha256": "cd" * 32, "complete": True, "signals": [], "labels": []}
    return "call_end", {"no": no, "ended": START + 3 * SECOND, **fields, **changes}


def event(path: str | None = "/home/ann/notes.txt", **changes: Any) -> EventRow:
    fields = {
        "time": START + 2 * SECOND,
        "run": 1,
        "call": 0,
        "pid": 100,
        "tid": 100,
        "ppid": 1,
        "program": "/usr/bin/python3",
        "op": "read",
        "verdict": "allow",
        "rule": "policy.yaml:3",
        "outcome": "ok",
        "prevented": None,
        "count": 1,
        "path": path,
        "path_resolved": None if path is None else True,
        "errno": 0,
        "extra": None,
    }
    assert changes.keys() <= fields.keys()
    given = {**fields, **changes}
    actor = Actor(*(given[name] for name in Actor._fields))
    kind = Kind(*(given[name] for name in Kind._fields))
    return EventRow(given["time"], actor, kind, given["path"], given["extra"], given["count"])


def breach(path: str | None = "/home/ann/.ssh/id_rsa", **changes: Any) -> EventRow:
    denied = {"verdict": "breach", "outcome": "denied", "prevented": True, "errno": 13}
    return event(path, **{**denied, "rule": "policy.yaml:9", **changes})


def alert(call: int = 1, **changes: Any) -> Record:
    fields = {"run": 1, "rule": "key sent out", "severity": "high", "last": START + 2 * SECOND}
    return opening.alert_record(call=call, **{**fields, "summary": "sent id.key", **changes})


def flow(call: int = 1, **changes: Any) -> Record:
    when = changes.pop("time", START + 2 * SECOND)
    fields = {"run": 1, "call": call, "flow": when, "first": when, "time": when, "last_sent": when}
    fields |= {"pid": 100, "program": "/usr/bin/python3", "protocol": "tcp", "inbound": 0}
    fields |= {"host": None, "address": "127.0.0.1", "port": 80, "connections": 1, "reused": 0}
    return "flow", {**fields, "bytes_sent": 100, "bytes_received": 10, **changes}


def write_run(writer: Writer, no: int = 1, start: int = START) -> None:
    """A whole run: a clean call, one with breaches, a blocked one and an approved one."""
    first = 4 * no - 3

    def begin(offset: int, **changes: Any) -> Record:
        return call_begin(first + offset, run=no, started=start + (1 + offset) * SECOND, **changes)

    def end(offset: int) -> Record:
        return call_end(first + offset, ended=start + (2 + offset) * SECOND)

    def at(second: int, offset: int | None = None) -> dict[str, Any]:
        call = 0 if offset is None else first + offset
        return {"run": no, "call": call, "time": start + second * SECOND}

    target = {"address": "127.0.0.1", "port": 8080, "host": "localhost"}
    writer.append(
        [policy(), run_start(no, name=f"job{no}", started=start), begin(0)],
        [
            event("/home/ann/agent.py", **at(0)),
            event("/usr/bin/ls", op="exec", pid=101, extra={"argv": ["ls", "-l"]}, **at(1, 0)),
            event("/home/ann/gone", outcome="failed", errno=2, pid=101, **at(1, 0)),
            event(None, op="exit", pid=101, extra={"exit_code": 0}, **at(1, 0)),
        ],
        {"ring": 64 * no},
        [end(0)],
    )
    writer.append(
        [begin(1, tool="read_document", args={"path": "docs/a.txt"})],
        [
            event("/home/ann/docs/a.txt", count=3, **at(2, 1)),
            breach(**at(2, 1)),
            event("/home/ann/a", op="rename", extra={"new_path": "/home/ann/b"}, **at(2)),
            breach(None, op="connect", extra=target, **at(2, 1)),
        ],
        {},
        [end(1)],
    )
    blocked = begin(2, tool="wipe", decision="block", reason="wipe is not in the policy")
    waiting = begin(3, tool="export", pending=True)
    reload = {"run": no, "policy_sha256": "ef" * 32, "bound": {"rules": [1]}, "time": start}
    writer.append(
        [blocked, end(2), waiting, policy("mode: audit\n", "ef" * 32), ("run_reload", reload)],
        [],
        {},
    )
    writer.append(
        [approval(first + 3, time=start + 4 * SECOND)],
        [event("/home/ann/out.csv", op="write", **at(4, 3))],
        {},
        [end(3), run_end(no, ended=start + 9 * SECOND)],
    )


def fill(layout: Layout, runs: int = 1) -> None:
    """Runs a day apart, each written by a daemon of its own."""
    for no in range(1, runs + 1):
        writer = Writer(layout)
        write_run(writer, no, START + (no - 1) * 86400 * SECOND)
        writer.close()


def add_undo(layout: Layout, no: int = 1) -> None:
    """An undo of that run, which brought back one file."""
    run, time = f"run{no:04d}", START + no * 86400 * SECOND
    undo = UndoRecord(
        id=f"{run}-undo1", time=times.show(time), run=run, user="ann", of=run, forced=True
    )
    made = {"time": time, "path": "/home/ann/a", "change": "created", "undoable": True}
    changes.add_undo(layout, undo, [made | {"sha256_after": "12" * 32}])


def gap(run: int = 1, calls: tuple[int, ...] = (), cause: str = "the power was cut") -> Record:
    return "gap", {"run": run, "calls": list(calls), "time": START + 4 * SECOND, "cause": cause}


def add_gap(layout: Layout, no: int = 1) -> None:
    """In a run that `write_run` has made, and in its first call."""
    with closing(Writer(layout)) as writer:
        writer.append([gap(no, (4 * no - 3,))], [], {})


def add_on_call(layout: Layout, no: int = 1) -> None:
    """An alert, a wait, an approval and a flow in a run that `write_run` has made."""
    time, first = START + (no - 1) * 86400 * SECOND + SECOND, 4 * no - 3
    wait = {"run": no, "call": first + 3, "time": time, "id": "w1", "deadline": time + SECOND}
    approval = actions.action_record("approve", "w1", "bob", "fine", run=no, when=time)
    with closing(Writer(layout)) as writer:
        writer.append([alert(first, run=no, last=time), ("wait", wait), approval], [], {})
        writer.append([flow(first, run=no, time=time)], [], {})
