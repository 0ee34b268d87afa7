"""What is past a limit of the gate is on record, and what is within one works."""

import pytest

from tests.support.installation import until

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:python]
tools:
  plain: {}
  careful: {approval: {timeout: 5m}}
"""


def test_a_call_past_a_size_limit_is_recorded_as_blocked(aw):
    source = """
    import functools, agentwatch
    deep = lambda levels: functools.reduce(lambda inner, _: {"a": inner}, range(levels), {})
    for name, tool, args in (
        ("large", "plain", {"text": "x" * 5_000_000}),
        ("deep", "plain", deep(40)),
        ("deeper", "plain", deep(200)),
        ("long", "t" * 300, {}),
    ):
        try:
            with agentwatch.tool_call(tool, args, call_id=name):
                print("ran")
        except agentwatch.Blocked:
            pass
    """
    assert aw.python(POLICY, source, check=True).stdout == ""
    calls = aw.calls(decision="block", outcome="blocked")
    limits = {"large": "4194304", "deep": "32", "deeper": "100", "long": "256"}
    assert {call["id"]: limits[call["id"]] in call["reason"] for call in calls} == dict.fromkeys(
        limits, True
    )
    assert len(aw.incidents()) == len(calls) == 4


def test_as_many_calls_wait_as_the_limit_says_with_few_descriptors(aw):
    source = """
    import asyncio, collections, resource, agentwatch
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    @agentwatch.tool
    async def careful():
        return "ran"
    async def main():
        results = await asyncio.gather(*(careful() for _ in range(1026)), return_exceptions=True)
        told = collections.Counter(getattr(result, "reason", result)[-18:] for result in results)
        print(sorted(told.items()))
    asyncio.run(main())
    """
    run = aw.spawn_python(POLICY, source)
    until(lambda: aw.ask("status")["waiting_approvals"] == 1024, "the calls to wait")
    until(lambda: len(aw.incidents()) == 2, "the last two to be blocked")
    for waiting in aw.ask("approvals")["approvals"]:
        aw.ask("approve", id=waiting["id"], approver="ada")
    out, err = run.communicate()
    assert out == "[('ran', 1024), ('the limit is 1,024', 2)]\n", err


def test_any_number_of_processes_make_calls(aw):
    source = """
    import os, agentwatch
    def call():
        with agentwatch.tool_call("plain", {}):
            pass
    call()
    (hold, release), (heard, tell) = os.pipe(), os.pipe()
    for _ in range(530):
        if not os.fork():
            try:
                os.close(release)
                call()
            finally:
                os.write(tell, b".")
            os.read(hold, 1)
            os._exit(0)
        os.read(heard, 1)
    call()  # on a connection that has had to make way
    """
    done = aw.python(POLICY, source, check=True)
    assert len(aw.calls(outcome="returned")) == 532, done.stderr
