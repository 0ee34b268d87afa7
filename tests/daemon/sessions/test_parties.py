"""Whose each call is. One run makes them all, and each call's id names its case."""

import pytest

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:python]
unknown_tools: allow
everywhere:
  allow: {exec: [/]}
"""
AGENT = """
import asyncio, subprocess, sys, threading, uuid
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
import agentwatch
from agentwatch.shim.adapters import dispatch

def call(name, body=lambda: None):
    with agentwatch.tool_call("t", call_id=name):
        body()

def of_framework(name, body=lambda: None, session="theirs"):
    with dispatch.called_by(dispatch.model("role", name, session=session, user="fay")):
        dispatch.FrameworkTool("t", body, str).call({}, lambda args: body())

def claim(name):
    command = ["agentwatch", "call", "t", "--id", name, "--session", "new", "--user", "eve"]
    subprocess.run([*command, "--", "true"], check=True)

async def in_task():
    async with agentwatch.session("s", user="ada"):
        task = asyncio.create_task(asyncio.to_thread(call, "task"))
    await task

call("plain")
of_framework("framework", lambda: of_framework("sub-agent", session="fresh"))
claim("command")
call("unnamed parent", lambda: claim("sealed to nobody"))
pool, old_pool = ThreadPoolExecutor(1), ThreadPool(1)
with agentwatch.session("s", user="ada"):
    call("block", lambda: claim("sealed"))
    of_framework("block over framework")
    with agentwatch.session(uuid.UUID(int=7)):
        call("inner block")
    pool.submit(call, "pool").result()
    old_pool.apply(call, ["thread pool"])
    thread = threading.Thread(target=call, args=["thread"])
    thread.start()
    thread.join()
    try:
        with agentwatch.tool_call("t", {"x": "x" * 5_000_000}, call_id="oversized"):
            pass
    except agentwatch.Blocked:
        pass
pool.submit(call, "pool afterwards").result()
with agentwatch.session("s"):
    of_framework("framework's user")
asyncio.run(in_task())
call("afterwards")
"""
ADA, NOBODY = ("s", "ada"), (None, None)
EXPECTED = {
    "plain": NOBODY,
    "framework": ("theirs", "fay"),
    "sub-agent": ("theirs", "fay"),
    "command": ("new", "eve"),
    "unnamed parent": NOBODY,
    "sealed to nobody": NOBODY,
    "block": ADA,
    "sealed": ADA,
    "block over framework": ADA,
    "inner block": ("00000000-0000-0000-0000-000000000007", "ada"),
    "pool": ADA,
    "thread pool": ADA,
    "thread": ADA,
    "oversized": ADA,
    "pool afterwards": NOBODY,
    "framework's user": ("s", "fay"),
    "task": ADA,
    "afterwards": NOBODY,
}


@pytest.mark.parametrize("of_run", [None, "nightly"])
def test_each_call_has_its_session_and_user(aw, of_run):
    aw.python(POLICY, AGENT, flags=["--session", of_run] if of_run else [], check=True)
    expected = {
        name: (of_run if of_run and session in (None, "theirs") else session, user)
        for name, (session, user) in EXPECTED.items()
    }
    assert {call["id"]: (call["session"], call["user"]) for call in aw.calls()} == expected
    assert aw.runs()[-1].get("session") == of_run
