"""Every action carries the call that caused it, however the work got to its thread."""

from pathlib import Path

import pytest

from tests.support import llm, pythons
from tests.support.installation import IN_GUEST

pytestmark = pytest.mark.kernel

OVERLAP = """
version: 1
extends: [builtin:python]
orchestrator:
  allow: {read: [./own/afterwards]}
tools:
  work:
    allow: {read: [./own, ./child], exec: [cat]}
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "loop", [pytest.param("asyncio", marks=pytest.mark.guest), "uvloop", *pythons.OTHERS]
)
def test_overlapping_calls(aw, work, on_loop, loop):
    count = 30 if IN_GUEST or loop in pythons.VERSIONS else 200
    for folder in ("own", "child"):
        (work / folder).mkdir()
        for name in (*range(count), "afterwards"):
            (work / folder / str(name)).touch()

    aw.run(OVERLAP, *on_loop("overlap.py", loop), count, check=True)

    calls, events = aw.calls(), aw.events()
    number = {None: None} | {call["uid"]: call["args"]["n"] for call in calls}
    assert sorted(call["args"]["n"] for call in calls) == list(range(count))
    assert max(call["started"] for call in calls) < min(call["ended"] for call in calls)
    assert {(call["parent"], call["complete"]) for call in calls} == {(None, True)}
    seen = [
        (event["op"], event["argv"][1] if event["op"] == "exec" else event["path"], event)
        for event in events
        if event["outcome"] == "ok"
        and event["op"] in ("read", "exec")
        and (Path(event["path"]).parent.parent == work or event["path"].endswith("/cat"))
    ]
    expected = [("read", f"{work}/own/afterwards", None)]
    for n in range(count):
        expected += [("read", f"{work}/{folder}/{n}", n) for folder in ("own", "child")]
        expected += [("exec", f"child/{n}", n)]
    found = [(op, target, number[event["call_uid"]]) for op, target, event in seen]
    assert sorted(found) == sorted(expected)
    assert aw.breaches() == []


HANDOFFS = """
version: 1
extends: [builtin:python]
everywhere:
  allow: {write: [./marks/daemon]}
orchestrator:
  allow: {write: [./marks/none]}
tools:
  a: {allow: {write: [./marks/a], exec: [sh]}}
  b: {allow: {write: [./marks/b]}}
  daemon: {}
"""
POOLS = {"pool", "single-worker", "thread-pool"}
LOOP = {"call-soon", "call-later", "call-at", "subtask", "to-thread", "executor"}
WAYS = {
    "a": {"first-use", "thread", "timer", "raw-thread", "grandchild", "forked"}
    | {"after-nested", "after-nested-block", *POOLS, *LOOP},
    "b": {"done-callback", "nested", "nested-block", "nested-async", "background-loop"}
    | {*POOLS, *LOOP},
    "none": {"beside-first-use", "after-first-use", "background-loop", "at-the-end", *POOLS, *LOOP},
    "daemon": {"daemonised"},
}


@pytest.mark.parametrize("loop", ["asyncio", "uvloop", *pythons.OTHERS])
@pytest.mark.parametrize("setting", ["", "isolate: thread"], ids=["usual", "thread"])
def test_work_that_is_handed_on(aw, work, on_loop, setting, loop):
    for tool in WAYS:
        (work / "marks" / tool).mkdir(parents=True)

    aw.run(f"{HANDOFFS}every_tool: {{{setting}}}", *on_loop("handoffs.py", loop), check=True)

    marks = {
        str(Path(event["path"]).relative_to(work / "marks")): event
        for event in aw.events(op="write", outcome="ok")
        if event["path"].startswith(str(work))
    }
    assert {name: event["tool"] or "none" for name, event in marks.items()} == {
        f"{tool}/{way}": tool for tool, ways in WAYS.items() for way in ways
    }
    calls = {call["uid"]: call for call in aw.calls()}
    nested = {marks[f"b/{way}"]["call_uid"] for way in WAYS["b"] if way.startswith("nested")}
    assert {uid for uid, call in calls.items() if call["parent"]} == nested
    assert {calls[calls[uid]["parent"]]["tool"] for uid in nested} == {"a"}
    assert aw.breaches() == []


def test_uvloop_looks_up_names_for_the_call_that_asks(aw):
    policy = """
        version: 1
        extends: [builtin:python]
        tools:
          first: {allow: {connect: ["localhost:8765"]}}
          second: {allow: {connect: ["localhost:8765"]}}
    """
    _, script = aw.script("""
        import asyncio, agentwatch, uvloop
        async def main():
            for tool in ("first", "second"):
                async with agentwatch.tool_call(tool):
                    _, writer = await asyncio.open_connection("localhost", 8765)
                    writer.close()
        uvloop.run(main())
    """)
    with llm.scripted_llm({}):
        aw.run(policy, llm.interpreter(), script, check=True)
    assert {event["tool"] for event in aw.events(path="/etc/hosts")} == {"first", "second"}
    assert {event["tool"] for event in aw.events(op="connect", port=8765)} == {"first", "second"}
