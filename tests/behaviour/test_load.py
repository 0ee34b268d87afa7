"""Floods: of events, of processes, and of messages."""

import os
import select

import pytest

from agentwatch.kernel.engine import Engine
from tests.support import floods, wardens
from tests.support.floods import POLICY, play_round, stored
from tests.support.installation import IN_GUEST

pytestmark = pytest.mark.kernel


@pytest.fixture(scope="module")
def flood(tmp_path_factory):
    return floods.compiled(tmp_path_factory.mktemp("flood"))


@pytest.fixture
def start_flood(own, work, flood):
    return lambda *counts: floods.start(own, floods.prepare(work), flood, *counts)


def resident_kib(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(next(line for line in status if line.startswith("RssAnon")).split()[1])


def test_beside_two_million_opens_a_quiet_run_loses_nothing_and_never_stops(
    own, work, tmp_path, start_flood
):
    source = """
    import os, sys, agentwatch
    for turn, _ in enumerate(sys.stdin):
        with agentwatch.tool_call("t", {}, call_id=f"c{turn}"):
            if not (child := os.fork()):
                os._exit(os.close(os.open("agent.py", os.O_RDONLY)) or 0)
            print(os.waitpid(child, os.WUNTRACED)[1], flush=True)
    """
    (elsewhere := tmp_path / "quiet").mkdir()
    quiet = own.start().spawn_python(POLICY, source, cwd=elsewhere)
    assert wardens.tell(quiet, "") == "0"
    [quiet_id] = own.ask("status")["runs"]
    run, turns = start_flood(8, 250_000), 1
    floods.begin_round(run)
    while not select.select([run.stdout], [], [], 0.01)[0]:
        assert wardens.tell(quiet, "") == "0"
        assert quiet_id not in own.ask("status")["paused"]
        turns += 1
    quiet.communicate()
    assert run.communicate()[0] == "done\n"  # and not "stopped"
    assert [(each["lost"], each["exit_code"]) for each in own.runs()] == [(0, 0)] * 2
    assert floods.opens(own, work) == 2_000_000
    reads = own.events(quiet_id, tool="t", path=elsewhere / "agent.py")
    assert [event["call"] for event in reads] == [f"c{turn}" for turn in range(turns)]
    assert turns > 10


def test_a_hundred_thousand_short_processes_leave_no_trace(own, start_flood):
    engine = Engine(own.start().layout.pins)
    run, memory = start_flood(10_000, 0), []
    for _ in range(10):
        play_round(run)
        own.ask("flush")
        assert (len(list(engine.tasks)), len(list(engine.threads))) == (1, 2)  # under two names
        memory.append(resident_kib(own.daemon.pid))
    run.communicate()
    assert not list(engine.tasks)
    engine.close()
    assert stored(own, "op = 'exit'") == 100_001
    assert memory[-1] - memory[4] < 4096, memory


@pytest.mark.guest
def test_a_hostile_run_harms_no_other(aw, tmp_path):
    hostile = """
    import json, socket, sys
    from agentwatch.core import layout, wire
    def say(data, reply=True):
        sock = wire.connect(layout.RUN_SOCKET)
        sock.sendall(data)
        return wire.receive(sock) if reply else sock
    def framed(body):
        return len(body).to_bytes(4, "big") + body
    begin = {"op": "begin", "tool": "t", "tid": 2}
    deep = json.loads("[" * 100 + "]" * 100)
    wrong = [{"op": "approve"}, {"op": []}, {**begin, "tid": 1}, {**begin, "tid": 2**70},
             {**begin, "tool": 5}, {**begin, "args": {"a": deep}}, {**begin, "id": "x" * 999},
             {"op": "end", "uid": {}}, {"op": "wait", "uid": "nobody"}]
    garbage = [b"\\xff" * 8, framed(b"\\x80"), framed(b"[]"), framed(b"[" * 99999)]
    for data in garbage + [framed(json.dumps(message).encode()) for message in wrong]:
        assert "error" in say(data), data[:80]
    slow = []
    for _ in range(int(sys.argv[1])):
        try:
            slow.append(say(b"\\x00\\x3f\\x00\\x00{", reply=False))
        except OSError:
            pass
    print("holding", flush=True)
    input()
    """
    run = aw.spawn_python(POLICY, hostile, 20 if IN_GUEST else 700)
    assert run.stdout.readline() == "holding\n", run.stderr.read()
    assert len(os.listdir(f"/proc/{aw.daemon.pid}/task")) < 600
    (other := tmp_path / "other").mkdir()
    source = "import agentwatch\nwith agentwatch.tool_call('t', {}): print('served')"
    assert aw.python(POLICY, source, cwd=other).stdout == "served\n"
    run.communicate("\n")
    assert run.returncode == 0
