"""Learning from runs that use the machine's temporary folders."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.authoring.agent import OPEN, call

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

AGENT = """
import os, shutil, socket, sqlite3, subprocess, sys, tempfile, agentwatch
from pathlib import Path

def tool(name):
    return agentwatch.tool_call(name, {})

with tool("scratch"), tempfile.TemporaryDirectory() as folder:
    shutil.copy("/usr/bin/true", folder)
    subprocess.run([folder + "/true"], check=True)
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(folder + "/s"), server.listen(), client.connect(folder + "/s")
with tool("leave"):
    tempfile.mkstemp(), tempfile.mkdtemp(prefix="job-"), tempfile.mkstemp(dir="TEMP")
with tool("save"):
    os.replace(tempfile.mkstemp(dir="TEMP")[1], "saved.json")
with tool("load"):
    Path("TEMP/input.txt").read_text()
with tool("log"):
    open("TEMP/agent.txt", "a").close()
    Path("TEMP/report-2026-12-25.csv").write_text("a")
with tool("cache"):
    os.makedirs("TEMP/agent-cache", exist_ok=True)
    Path("TEMP/agent-cache/index").write_text("a")
    Path("TEMP/lock-4c401ba0be2307e601395ffd47638c30").write_text("a")
    Path(tempfile.gettempdir(), "last.txt").write_text("a")
"""


@pytest.fixture
def temp():
    folder = Path(tempfile.mkdtemp(dir="/var/tmp"))
    yield folder
    shutil.rmtree(folder)


def test_what_one_run_leaves_there_the_next_may_use(lesson, aw, temp):
    for name in ("input.txt", "others.txt"):
        (temp / name).write_text("text")
    script = AGENT.replace("TEMP", str(temp))
    env = {**lesson.env, "TMPDIR": str(temp)}
    aw.python(OPEN, script, flags=["--audit"], env=env, check=True)
    tools = lesson.read()["tools"]
    assert tools["scratch"]["allow"]["exec"] == ["${tmp}"] and "# - ${tmp}: " in lesson.text
    assert tools["log"]["allow"] == {"write": [f"{temp}/agent.txt", f"{temp}/report-*.csv"]}
    for _ in range(2):
        done = aw.python(lesson.text, script, env=env)
        assert (aw.breaches(), done.returncode) == ([], 0), lesson.text
    others = str(temp / "others.txt")
    lesson.env = env
    assert lesson.enforce([call(name, ["write", others]) for name in tools]) == [others] * 6
