"""One of agentwatch's own processes is killed or stopped in mid-run. See docs/faults.md."""

import collections
import os
import signal
import socket
import time

import pytest

from tests.support import wardens
from tests.support.installation import until
from tests.support.scenario import put

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

POLICY = """
extends: [builtin:python]
on_forbidden: deny
everywhere: {allow: {read: [.], write: [./data]}}
orchestrator: {forbid: {read: [./data/key], write: [./data/key]}}
"""
# Each turn opens a name of its own, and says so afterwards.
AGENT = """
import os, select, socket, sys
def attempt(action):
    try:
        action()
    except OSError:
        return False
    return True
turn = 0
while not select.select([0], [], [], 0.005)[0]:
    attempt(lambda: open(f"data/n{turn}"))
    escaped = attempt(lambda: open("data/key")) or attempt(lambda: open("data/key", "w"))
    escaped = escaped or attempt(lambda: socket.socket().connect(("127.0.0.1", int(sys.argv[1]))))
    os.write(1, b"escaped\\n" if escaped else b"%d\\n" % turn)
    turn += 1
"""
ENDS_THE_RUN = ("supervisor", "warden", "spooler")  # if it is killed


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
@pytest.mark.parametrize("who", ["daemon", *ENDS_THE_RUN])
def test_the_record_is_exact_and_nothing_forbidden_happens(own, work, who, number):
    put(work / "data/key", "secret")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        run = own.start().spawn_python(POLICY, AGENT, listener.getsockname()[1])
        assert run.stdout.readline() == "0\n"
        pid = {"daemon": own.daemon.pid, "supervisor": run.pid}.get(who)
        os.kill(pid := pid or wardens.warden_of(run, who), number)
        time.sleep(0.3)
        ended = number == signal.SIGKILL and who in ENDS_THE_RUN
        if number == signal.SIGSTOP:
            os.kill(pid, signal.SIGCONT)
        if not ended:
            print(file=run.stdin, flush=True)
        said, err = ["0", *run.stdout.read().split()], run.stderr.read()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()

    assert said == [str(turn) for turn in range(len(said))]
    assert (work / "data/key").read_text() == "secret"
    assert (f"has lost its {who}" in err) == (ended and who != "supervisor")
    [record] = until(lambda: [each for each in own.runs() if each["ended"]], "the run's end")
    assert (record["exit_code"], record["lost"]) == (137 if ended else 0, 0)
    seen = collections.Counter()
    for event in own.events():
        seen[event["op"], event.get("path", "").removeprefix(f"{work}/data/")] += event["count"]
    assert [seen["read", f"n{turn}"] for turn in said] == [1] * len(said)
    for refusal in (("read", "key"), ("write", "key"), ("connect", "")):
        assert len(said) <= seen[refusal] <= len(said) + ended  # the last turn may be cut short
    own.cli("verify", check=True)
