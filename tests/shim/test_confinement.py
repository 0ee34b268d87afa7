"""A call is refused what only another is granted, and the orchestrator lives on."""

import json

import pytest

from tests.support import pythons

pytestmark = pytest.mark.kernel

TWO_TOOLS = """
version: 1
extends: [builtin:python]
tools:
  mine:
    allow: {read: [./mine.txt], exec: [sh, cat]}
    drop_env: ["*_API_KEY"]
  theirs:
    allow: {read: [./theirs.txt]}
"""
VARIABLES = {"KEPT": "kept", "DROPPED": "hunter2", "SERVICE_API_KEY": "hunter2"}


@pytest.fixture
def look(aw, work, on_loop):
    def run(loop, *flags, setting=""):
        for name in ("mine", "theirs"):
            (work / f"{name}.txt").write_text(f"{name}\n")
        command = on_loop("confinement.py", loop)
        policy = f"{TWO_TOOLS}every_tool: {{{setting}}}"
        return json.loads(aw.run(policy, *command, flags=flags, env=VARIABLES, check=True).stdout)

    return run


@pytest.mark.parametrize("loop", ["asyncio", "uvloop", *pythons.OTHERS])
@pytest.mark.parametrize("setting", ["", "isolate: thread"], ids=["usual", "thread"])
def test_threads_tasks_and_children_are_confined(aw, work, look, setting, loop):
    seen = look(loop, setting=setting)
    assert (len(seen["threads"]), len(seen["children"])) == (7, 22)
    assert seen["threads"] == {way: ["mine"] for way in seen["threads"]}
    assert seen["children"] == {way: ["mine", "kept"] for way in seen["children"]}
    assert seen["theirs"] == "theirs"
    breaches = [(b["tool"], b["path"], b["outcome"], b["prevented"]) for b in aw.breaches()]
    assert breaches == [("mine", f"{work}/theirs.txt", "denied", True)] * 29


def test_in_audit_mode_they_are_not(look):
    seen = look("asyncio", "--audit")
    shown = [*seen["threads"].values(), *seen["children"].values()]
    assert [words[:2] for words in shown] == [["mine", "theirs"]] * 29


def test_a_ruleset_follows_trees_that_are_made_and_replaced(aw, work):
    policy = """
        version: 1
        extends: [builtin:python]
        orchestrator: {allow: {write: [.]}}
        tools:
          t: {allow: {read: [./input], write: [./out]}}
    """
    source = """
        import os, agentwatch
        from pathlib import Path

        @agentwatch.tool
        def t(code):
            try:
                return eval(code)
            except OSError as error:
                return type(error).__name__

        t("os.mkdir('out')")
        print(t("Path('stray').write_text('')"))
        for text in ("first", "second"):
            Path("new").write_text(text)
            os.replace("new", "input")
            print(t("Path('input').read_text()"))
    """
    done = aw.python(policy, source, check=True)
    assert done.stdout.split() == ["PermissionError", "first", "second"]
    assert (work / "out").is_dir() and not (work / "stray").exists()


def test_a_child_cannot_read_dropped_variables_from_the_orchestrator(aw):
    policy = """
        version: 1
        extends: [builtin:python]
        tools:
          t: {allow: {read: [/proc], exec: [sh, cat]}, drop_env: [DROPPED]}
    """
    source = """
        import os, subprocess, threading, agentwatch

        @agentwatch.tool
        def t():
            me, thread = os.getpid(), threading.get_native_id()
            subprocess.run(["cat", f"/proc/{me}/environ", f"/proc/{me}/task/{thread}/environ"])

        t()
    """
    assert "hunter2" not in aw.python(policy, source, env=VARIABLES, check=True).stdout
    assert "hunter2" in aw.python(policy, source, env=VARIABLES, flags=["--audit"]).stdout


def test_isolate_process(aw, work, programs, python):
    policy = """
        version: 1
        extends: [builtin:python]
        orchestrator: {allow: {write: [.]}}
        every_tool: {allow: {read: [/proc]}}
        tools:
          isolated: {isolate: process, drop_env: [DROPPED]}
          plain: {}
    """
    (work / "held.txt").write_text("held")
    done = aw.run(policy, python, programs / "isolated.py", env=VARIABLES, check=True)
    got = json.loads(done.stdout)

    assert got["look"] == {
        "own process": True,
        "descriptors": 0,
        "variables": ["KEPT"],
        "first environment": False,
    }
    assert got["control"] == {
        "own process": False,
        "descriptors": 2,
        "variables": sorted(VARIABLES),
        "first environment": True,
    }
    assert got["state"] == "untouched"
    assert (got["large"], got["async"]) == (1_000_000, "(True, 2)")

    assert got["killed"].startswith("ToolError: ") and "killed by signal 9" in got["killed"]
    assert got["exit"].startswith("ToolError: ") and "status 3" in got["exit"]
    assert got["builtin error"] == "ValueError: no good"
    assert got["custom error"] == "ToolError: Custom: no good"
    assert got["block"].startswith("Blocked: ") and "@agentwatch.tool" in got["block"]

    assert got["object"] == "a payload"
    assert got["forged"].endswith("cannot be read")
    assert not (work / "unpickled").exists()

    assert got["untagged"].startswith("PermissionError")
    assert [(b["tool"], b["path"]) for b in aw.breaches()] == [("isolated", f"{work}/held.txt")]


def test_an_earlier_fork_hook_may_start_threads_in_an_isolated_tool(aw):
    """As that of OpenTelemetry's SDK does. The alarm ends a child that hangs."""
    policy = """
        version: 1
        extends: [builtin:default]
        tools: {apart: {isolate: process}, needs_the_starter: {isolate: thread}}
    """
    source = """
        import os, signal
        from concurrent.futures import ThreadPoolExecutor

        def hook():
            signal.alarm(20)
            with ThreadPoolExecutor(2) as pool:
                pool.submit(print, "hook").result()

        os.register_at_fork(after_in_child=hook)
        from agentwatch import tool

        @tool
        def apart():
            return "returned"

        tool(name="needs_the_starter")(lambda: None)()
        print(apart())
    """
    assert aw.python(policy, source, check=True).stdout.split() == ["hook", "returned"]
