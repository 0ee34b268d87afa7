"""Floods: of events, of processes, and of messages."""

import os
import subprocess

import pytest

from agentwatch.kernel.engine import Engine
from agentwatch.store.query.reader import Reader
from tests.support.installation import IN_GUEST

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:python]
everywhere: {allow: {read: [.]}}
tools: {t: {}}
"""
FLOOD = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* flood PROCESSES OPENS: so many processes, eight at a time, that each open so many files.
 * It starts each round when a line comes, and says when the round is over. */
int main(int argc, char **argv)
{
	char name[8], line[8];

	while (fgets(line, sizeof(line), stdin)) {
		for (int started = 0; started < atoi(argv[1]); started++) {
			if (started >= 8)
				wait(NULL);
			if (fork())
				continue;
			for (int i = atoi(argv[2]); i; i--) {
				sprintf(name, "f%d", i % 16);
				close(open(name, O_RDONLY));
			}
			_exit(0);
		}
		while (wait(NULL) > 0)
			;
		puts("done");
		fflush(stdout);
	}
}
"""


@pytest.fixture(scope="module")
def flood(tmp_path_factory):
    program = tmp_path_factory.mktemp("flood") / "flood"
    subprocess.run(["cc", "-xc", "-", "-o", program], input=FLOOD, text=True, check=True)
    return program


@pytest.fixture
def start_flood(own, work, flood):
    for number in range(16):
        (work / f"f{number}").touch()
    return lambda processes, opens: own.spawn(*own.run_args(POLICY, flood, processes, opens))


def play_round(run):
    print(file=run.stdin, flush=True)
    assert run.stdout.readline() == "done\n"


def stored(own, where):
    with Reader(own.layout) as reader:
        return reader.db.execute(f"SELECT total(count) FROM events WHERE {where}").fetchone()[0]


def resident_kib(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(next(line for line in status if line.startswith("RssAnon")).split()[1])


def test_two_million_opens_from_eight_processes(own, work, start_flood):
    own.start()
    run = start_flood(8, 250_000)
    play_round(run)
    run.communicate()
    assert own.runs()[-1]["lost"] == 0
    assert stored(own, f"path LIKE '{work}/f%'") == 2_000_000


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
