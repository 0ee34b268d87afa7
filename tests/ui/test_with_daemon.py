"""The screen and the report over real runs."""

from pathlib import Path

import pytest

from tests.support.installation import Installation, until
from tests.support.screen import Operator, drive, watch

pytestmark = pytest.mark.kernel


def test_approve_reject_and_stop(aw: Installation) -> None:
    run = aw.spawn_python(
        """
        version: 1
        extends: [builtin:python]
        tools: {export: {approval: true}}
        """,
        """
        import sys, agentwatch
        print("up", flush=True)
        for days in 7, 900:
            try:
                with agentwatch.tool_call("export", {"days": days}):
                    print("ran", days, flush=True)
            except agentwatch.Blocked:
                print("blocked", days, flush=True)
        sys.stdin.read()
        """,
    )
    assert run.stdout.readline() == "up\n"
    until(aw.calls)

    async def script(me: Operator) -> None:
        await me.sees(f"live  {aw.engine}  ")
        await me.sees("1 WAITING")
        await me.press("a")
        assert "Approve this call?" in me.text and "args.days  7" in me.text
        await me.press("enter")  # not a yes
        assert aw.calls()[0]["pending"]
        await me.press("a", "y")
        await me.sees("WAITING export  days=900")
        await me.press("p", "4")
        assert "days=900" in me.cursor
        await me.press("r", "y")
        await me.sees("Nothing waits")  # also in a pause
        await me.press("1", "p")
        await me.sees("BLOCKED export  days=900")
        assert [run.stdout.readline() for _ in "12"] == ["ran 7\n", "blocked 900\n"]
        await me.press("s", "e", *"odd", "enter", "y")
        await me.sees("stopped by olive: odd")

    drive(watch(aw.layout, "last"), script)
    assert run.wait() == 137
    assert run.stderr.read().count("was stopped by olive: odd") == 1
    decided = [(call["decision"], call["approver"]) for call in aw.calls()]
    assert decided == [("allow", "olive"), ("block", "olive")]


def test_allow_and_reject_waiting_actions(aw: Installation, work: Path) -> None:
    odd = "[red]a\x1b[2J"
    (work / "more").mkdir()
    for name in odd, "b", "more/c", "more/d":
        (work / name).write_text("text")
    run = aw.spawn_python(
        "{extends: [builtin:python], on_ungranted: ask, tools: {read: {}}}",
        """
        import sys, agentwatch
        print("up", flush=True)
        for names in sys.argv[1:]:
            with agentwatch.tool_call("read", {}):
                for name in names.split():
                    try:
                        print(open(name).read(), flush=True)
                    except PermissionError:
                        print("refused", flush=True)
        """,
        *(odd, "b b", "b", "more/c", "more/d"),
    )
    assert run.stdout.readline() == "up\n"
    until(aw.calls)
    piped = aw.spawn("watch", "--run", "last")
    line = next(line for line in piped.stdout if "WAITING" in line)
    assert f"read {work}/[red]a\\x1b[2J" in line

    async def answered(me: Operator, *keys: str) -> None:
        asked = me.pilot.app.board.asked
        await me.press(*keys)
        while me.pilot.app.board.asked is asked:
            await me.pilot.pause(0.05)

    async def script(me: Operator) -> None:
        await me.sees("WAITING read ./[red]a\\x1b[2J  read [call_")
        assert "1 WAITING" in me.lines[0]
        await me.press("a")
        assert "Allow this action?" in me.text and "c for the call" in me.text
        await answered(me, "enter", "a", "y")  # Enter is not a yes
        await me.sees("approved by olive")
        await me.sees("WAITING read ./b")
        await answered(me, "a", "c")
        await me.sees("WAITING read ./b")
        await answered(me, "r", "y")
        await me.sees("WAITING read ./more/c")
        await me.press("a", "plus", "plus", "minus", "y")  # a folder is not for once
        assert "With all of" in me.text
        await me.press("w")
        await me.sees("exit 0")
        await me.sees("refused, rejected by olive")

    drive(watch(aw.layout, "last"), script)
    assert run.stdout.read().split() == ["text", "text", "text", "refused", "text", "text"]
    for command in ["report"], ["replay", "--run", "last"], ["events", "--run", "last"]:
        shown = aw.cli(*command).stdout
        assert "approved by olive" in shown and "rejected by olive" in shown, command


def test_the_report_finds_the_gap_in_a_real_call(aw: Installation, work: Path) -> None:
    for name in "asked.txt", "other.txt":
        (work / name).write_text("text")
    done = aw.python(
        """
        version: 1
        extends: [builtin:python]
        tools:
          shell:
            allow: {exec: [sh, cat, sleep, wc], read: [./asked.txt, ./other.txt]}
        """,
        """
        import subprocess, agentwatch
        with agentwatch.tool_call("shell", {"command": "cat asked.txt"}):
            subprocess.run(["sh", "-c", "cat asked.txt"])
            open("other.txt").close()
            subprocess.Popen(["sleep", "600"])
        """,
    )
    assert done.returncode == 0, done.stderr
    _, call, _, summary = aw.listing("report")
    assert [Path(event["path"]).name for event in call["unmentioned"]] == ["other.txt", "sleep"]
    assert [process["argv"] for process in call["outlived"]] == [["sleep", "600"]]
    assert [grant["target"] for grant in call["unused_grants"]] == ["wc"]
    assert call["loading"] > 0 and summary["breaches"] == 0


def test_custody_from_fetch_to_refusal(aw: Installation, work: Path) -> None:
    (work / "out").mkdir()
    done = aw.python(
        """
        version: 1
        extends: [builtin:python]
        tools:
          fetch: {allow: {write: [./out]}, taints: [web]}
          files: {allow: {exec: [mv, cp], write: [./out]}}
          execute: {allow: {exec: [sh, ./out]}, refuses: [web]}
        """,
        """
        import contextlib, os, subprocess, agentwatch
        with agentwatch.tool_call("fetch", {}), open("out/a.sh", "w") as file:
            file.write("#!/bin/sh\\necho it ran\\n")
            os.chmod("out/a.sh", 0o755)
        for command in ["mv", "out/a.sh", "out/b.sh"], ["cp", "out/b.sh", "out/c.sh"]:
            with agentwatch.tool_call("files", {}):
                subprocess.run(command, check=True)
        for command in ["out/b.sh"], ["sh", "out/c.sh"]:
            with agentwatch.tool_call("execute", {}), contextlib.suppress(OSError):
                subprocess.run(command)
        """,
    )
    assert done.returncode == 0 and "it ran" not in done.stdout, done.stderr
    (chain,) = (record for record in aw.listing("report") if record["type"] == "custody")
    story = [(step["tool"], step["op"], Path(step["path"]).name) for step in chain["steps"]]
    wanted = [("fetch", "write", "a.sh"), ("files", "rename", "a.sh"), ("files", "write", "c.sh")]
    assert [step for step in story if step in wanted] == wanted
    refused = [step for step in chain["steps"] if step["verdict"] == "breach"]
    assert {Path(step["path"]).name for step in refused} == {"b.sh", "c.sh"}
    assert aw.listing("provenance", "out/c.sh")[0]["tool"] == "fetch"
