"""A run that does what it is told line by line, and its warden."""

import os
import signal
from pathlib import Path

from tests.support.installation import until

POLICY = """
extends: [builtin:python]
on_forbidden: deny
everywhere: {allow: {write: [.]}}
orchestrator: {forbid: {read: ["**/.env"]}}
"""
# Evaluates each line that it is sent.
AGENT = """
import os, sys
for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except PermissionError:
        print("refused", flush=True)
"""


def start(aw, policy=POLICY):
    run = aw.spawn_python(policy, AGENT)
    assert tell(run, "1") == "1"
    return run


def tell(run, line):
    print(line, file=run.stdin, flush=True)
    return run.stdout.readline().strip()


def warden_of(run, name="warden"):
    """Or, by its name, the spooler."""
    children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
    [pid] = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == f"aw-{name}\n"]
    return int(pid)


def stop_warden(run, name="warden"):
    """Returns its pid once every thread of it has stopped."""
    os.kill(pid := warden_of(run, name), signal.SIGSTOP)
    threads = Path(f"/proc/{pid}/task")
    until(lambda: all("(stopped)" in (each / "status").read_text() for each in threads.iterdir()))
    return pid
