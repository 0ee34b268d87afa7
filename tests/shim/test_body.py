"""A body runs on its caller's thread, unless only a ruleset of its own can refuse it something."""

import json
import os
import subprocess
import sys

import pytest

from tests.cli.support.test_prevention import TAKE_THE_LISTENER
from tests.support import pythons

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
%(base)s
every_tool: {%(every)s}
tools:
  mine: {%(mine)s}
  theirs: {allow: {read: ["%(path)s"]}}
"""
# builtin:python grants files of /proc/self, for which Landlock has to allow all of /proc.
WITHOUT_PROC = """
everywhere:
  allow:
    exec: ["${python}"]
    read: [/etc, /usr, /lib, /dev/null, /dev/urandom, "${python_code}", ./agent.py]
"""
LOOK = """
import asyncio, json, os, sys, threading, agentwatch

def look():
    here = threading.current_thread() is threading.main_thread()
    try:
        os.close(os.open(sys.argv[1], os.O_RDONLY | os.O_NONBLOCK))
    except PermissionError:
        return ["caller" if here else "own", "refused"]
    return ["caller" if here else "own", "opened"]

async def look_later():
    await asyncio.sleep(0)
    return look()

mine, theirs = agentwatch.tool(name="mine"), agentwatch.tool(name="theirs")
print(json.dumps({
    "function": mine(look)(),
    "coroutine": asyncio.run(mine(look_later)()),
    "theirs": theirs(look)(),
    "nested": mine(lambda: theirs(look)())()[1],
}))
"""


@pytest.fixture
def look(aw, work):
    """Checks that `mine` is refused the path and `theirs` is not. Gives the thread of each."""
    (work / "file").touch()

    def look(path="./file", every="", mine="", outer=(), base="extends: [builtin:python]"):
        policy = POLICY % {"base": base, "every": every, "mine": mine, "path": path}
        arguments = aw.run_args(policy, *aw.script(LOOK), path if path != "./box" else "box/fifo")
        options = {"cwd": work, "env": aw.env, "stdin": subprocess.DEVNULL, "text": True}
        seen = json.loads(subprocess.check_output([*outer, aw.program, *arguments], **options))
        assert seen["function"] == seen["coroutine"]
        assert [seen["function"][1], seen["theirs"][1]] == ["refused", seen["nested"]]
        assert seen["nested"] == "opened"
        in_calls = [(b["tool"], b["prevented"]) for b in aw.breaches() if b["tool"]]
        assert in_calls == [("mine", True)] * 2
        return seen["function"][0], seen["theirs"][0]

    return look


def test_where_scopes_differ_on_files_it_stays(look):
    assert look() == ("caller", "caller")


def test_a_policy_asks_for_the_thread_by_name(look):
    assert look(mine="isolate: thread") == ("own", "caller")
    assert look(every="isolate: thread") == ("own", "own")
    assert look(every="isolate: thread", mine="isolate: none") == ("caller", "own")


def test_with_no_warden_it_has_a_thread(look):
    assert look(outer=[sys.executable, "-c", TAKE_THE_LISTENER]) == ("own", "own")


@pytest.mark.parametrize(
    "path", ["./box/fifo", "./box", "./device", "/dev/ptmx", "/sys/kernel/uevent_seqnum"]
)
def test_the_tool_that_lacks_a_fifo_or_a_device_has_a_thread(aw, work, look, path):
    (work / "box").mkdir()
    os.mkfifo(work / "box/fifo")
    os.mknod(work / "device", 0o20600, os.stat("/dev/null").st_rdev)
    assert look(path) == ("caller" if aw.engine == "lsm" else "own", "caller")


def test_the_tool_that_lacks_proc_has_a_thread(aw, look):
    threads = look("/proc/vmstat", base=WITHOUT_PROC)
    assert threads == ("caller" if aw.engine == "lsm" else "own", "caller")


@pytest.mark.framework
def test_on_trio_a_body_can_wait_and_fork_but_not_change_its_thread(aw):
    policy = """
        version: 1
        extends: [builtin:python]
        tools:
          forked: {isolate: process}
          threaded: {isolate: thread}
          hurried: {approval: {timeout: 1s}}
    """
    _, script = aw.script("""
        import os, trio, agentwatch

        async def body():
            await trio.sleep(0)
            return "elsewhere" if os.getpid() != me else "here"

        async def show(name):
            try:
                print(name, await agentwatch.tool(name=name)(body)())
            except agentwatch.Blocked as error:
                print(name, "blocked:", error.reason)

        async def main():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(show, "hurried")
                await trio.sleep(0.01)
                await show("threaded")
                await show("forked")

        me = os.getpid()
        trio.run(main)
    """)
    done = aw.run(policy, pythons.interpreter(pythons.NEWEST), script, check=True)
    first, *others = done.stdout.splitlines()
    assert first.startswith("threaded blocked:") and "isolate: none" in first
    assert sorted(line.split()[:2] for line in others) == [
        ["forked", "elsewhere"],
        ["hurried", "blocked:"],
    ]
