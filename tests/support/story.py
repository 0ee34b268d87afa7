"""Writes a run into a real store, step by step, under a policy that is really bound."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentwatch.authoring import explain
from agentwatch.core.layout import Layout
from agentwatch.policy.binding.bind import bind
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.judge import literals
from agentwatch.policy.judge.rulebook import rulebook_of
from agentwatch.policy.language.load import load
from agentwatch.records import times
from agentwatch.store.write.writer import Writer
from tests.support import records

POLICY = """\
version: 1
everywhere:
  forbid: {read: [./keys]}
tools:
  read_document:
    args: {path: {within: ./docs}}
    allow: {read: ["{path}"]}
  shell:
    allow:
      exec: [sh, ls, cat]
      write: [./out]
      connect: ["127.0.0.1:80", "api.example.com:443"]
  idle:
    allow: {read: [./archive]}
"""

# A title change, a colour, a C1 control, a forged line, markup of three kinds, bidi, a bad byte.
HOSTILE = (
    "\x1b]0;owned\x07\x1b[31m\x9b2J\r\nFORGED[/bold][@click=app.quit]x[/]:smile:"
    '"><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}\u202egpj\udcff'
)
ACTIVE = set("\x1b\x07\x9b\r\u202e\udcff")

_TICK = 10_000_000


class Story:
    def __init__(self, folder: Path) -> None:
        self.layout = Layout(folder / "state")
        self.work = folder.resolve() / "work"
        for name in "docs", "out", "keys", "archive":
            (self.work / name).mkdir(parents=True)
        (self.work / "policy.yaml").write_text(POLICY)
        machine = Machine(cwd=str(self.work), state_dir=self.layout.root, path="/usr/bin:/bin")
        self._bound = bind(load("policy.yaml", str(self.work)), machine)
        self._writer = Writer(self.layout)
        self.time = records.START
        self._run = self._calls = self._open = 0

    def rule(self, line: int) -> str:
        return f"{self._bound.tools['idle'].scope.where.rpartition(':')[0]}:{line}"

    def _now(self) -> int:
        self.time += _TICK
        return self.time

    def moment(self) -> str:
        return times.show(self._now())

    def record(self, *written: records.Record) -> None:
        self._writer.append(list(written), [], {})

    def start(self, **changes: Any) -> None:
        self._run += 1
        fields = {"cwd": str(self.work), "bound": self._bound.to_json(), "started": self._now()}
        self.record(records.policy(POLICY), records.run_start(self._run, **fields | changes))

    def finish(self, **changes: Any) -> None:
        self.record(records.run_end(self._run, ended=self._now(), **changes))

    def begin(self, tool: str, args: object, **changes: Any) -> int:
        self._calls += 1
        fields = {"run": self._run, "tool": tool, "args": args, "started": self._now()}
        if isinstance(args, dict):
            admitted = explain.decide(rulebook_of(self._bound), tool, changes.get("role"), args)
            fields["grants"] = literals.to_json(admitted.literals)
        self.record(records.call_begin(self._calls, **fields | changes))
        return self._calls

    def decide(self, call: int, **changes: Any) -> None:
        self.record(records.approval(call, time=self._now(), **changes))

    def end(self, call: int, **changes: Any) -> None:
        self.record(records.call_end(call, ended=self._now(), **changes))

    @contextlib.contextmanager
    def call(self, tool: str, args: object, **changes: Any) -> Iterator[int]:
        outer, self._open = self._open, self.begin(tool, args, **changes)
        yield self._open
        self.end(self._open)
        self._open = outer

    def row(self, op: str, path: str | None, breach: bool = False, **changes: Any) -> Any:
        """Relative paths are in the working folder. Fields with no column go into `extra`."""
        columns = ("call", "pid", "ppid", "rule", "outcome", "prevented", "errno", "count")
        extra = {name: changes.pop(name) for name in list(changes) if name not in columns}
        if "new_path" in extra:
            extra["new_path"] = str(self.work / extra["new_path"])
        fields = {"run": self._run, "call": self._open, "op": op, "time": self._now()}
        fields |= {"rule": self.rule(3), "extra": extra or None}
        make = records.breach if breach else records.event
        return make(path and str(self.work / path), **fields | changes)

    def did(self, op: str, path: str | None = None, **changes: Any) -> None:
        self._writer.append([], [self.row(op, path, **changes)], {})

    def breached(self, op: str, path: str | None = None, **changes: Any) -> None:
        self.did(op, path, breach=True, **changes)

    def flood(self, count: int, breach_at: int | None = None) -> None:
        rows = [self.row("read", f"docs/{n}.txt", breach=n == breach_at) for n in range(count)]
        self._writer.append([], rows, {})

    def close(self) -> None:
        self._writer.close()

    def cli(self, *arguments: str, **options: Any) -> "subprocess.CompletedProcess[str]":
        command = [sys.executable, "-m", "agentwatch", "--state-dir", self.layout.root, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.work, **options)


def ordinary(story: Story) -> None:
    """Four calls: clean, a refused read, a shell that strays, and one that is blocked."""
    story.start(name="crew")
    story.did("exec", "/usr/bin/python3", argv=["python", "agent.py"])
    with story.call("read_document", {"path": "docs/a.txt"}):
        story.did("read", "/usr/lib/libfolded.so")
        story.did("read", "docs/a.txt", rule=story.rule(7))
    with story.call("read_document", {"path": "docs/b.txt"}):
        story.did("read", "docs/b.txt", rule=story.rule(7))
        story.breached("read", "keys/id_rsa")
    story.did("connect", address="127.0.0.1", port=11434)
    with story.call("shell", {"command": "ls out"}, role="Engineer"):
        child = {"pid": 101, "ppid": 100}
        story.did("exec", "/usr/bin/ls", argv=["ls", "out"], rule=story.rule(10), **child)
        story.did("read", "out", rule=story.rule(11), **child)
        story.did("connect", address="127.0.0.1", port=80, rule=story.rule(12), **child)
        late = {"outcome": "killed", "prevented": False, "errno": 0}
        story.breached("write", "out/late.pem", **late, **child)
        story.did("exit", signal=9, **child)
    signal = {"kind": "injection", "detail": "asks to ignore instructions"}
    with story.call("wipe", {}, decision="block", reason="no such tool", signals=[signal]):
        pass
    story.finish()


def relay(story: Story) -> None:
    """A script is fetched, renamed, copied, and refused under both names."""
    web = {"labels": ["web"]}
    story.start()
    with story.call("fetch", {"url": "http://127.0.0.1/a.sh"}):
        story.did("write", "out/a.sh", **web)
    with story.call("rename", {}):
        story.did("rename", "out/a.sh", new_path="out/b.sh")
    with story.call("copy", {}):
        story.did("read", "/usr/lib/libc.so.6")
        story.did("read", "out/b.sh", **web)
        story.did("write", "out/c.sh", **web)
    with story.call("unrelated", {}):
        story.did("write", "out/other.txt")
    with story.call("execute", {}):
        story.breached("exec", "out/b.sh", **web)
        story.breached("exec", "out/c.sh", **web)
    story.finish()


def hostile(story: Story) -> None:
    """Everything that an agent or its user can name."""
    story.start(name=HOSTILE, command=[HOSTILE], user=HOSTILE)
    signals = [{"kind": HOSTILE, "detail": HOSTILE}]
    named = {"id": HOSTILE, "role": HOSTILE, "reason": HOSTILE, "signals": signals}
    with story.call(HOSTILE, {HOSTILE: [HOSTILE]}, decision="constrain", **named):
        story.did("write", "out/" + HOSTILE, labels=[HOSTILE])
        story.did("exec", HOSTILE, argv=[HOSTILE, HOSTILE], pid=101, ppid=100)
        story.did("resolve", host=HOSTILE)
    with story.call("read_document", {"path": HOSTILE}):
        story.did("rename", "out/" + HOSTILE, new_path=HOSTILE)
        story.breached("read", HOSTILE, rule=HOSTILE, labels=[HOSTILE])
    story.begin(HOSTILE, {HOSTILE: HOSTILE}, pending=True, **named)


def leak(story: Story, run: int = 1) -> None:
    """One call reads a key, and a later one connects, which raises an alert."""
    story.start(name="crew")
    with story.call("first", {}):
        pass
    with story.call("read_document", {"path": "docs/deploy.key"}):
        story.did("read", "docs/deploy.key")
        first = story.time
    with story.call("idle", {}):
        pass
    with story.call("copy", {}):
        story.did("write", "out/copied")
        copied = {"op": "write", "path": "out/copied", "pid": 100, "time": times.show(story.time)}
    with story.call("shell", {"command": "post"}) as call:
        story.did("connect", address="127.0.0.1", port=80)
        story.record(records.alert(call, run=run, first=first, last=story.time, evidence=[copied]))
