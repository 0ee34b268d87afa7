"""Work is attributed to its own call, and has that call's grants, wherever it runs."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import llm, pythons

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:python]
everywhere:
  allow: {exec: [sh, sleep]}
orchestrator:
  allow: {write: [./marks/none]}
tools:
  a: {allow: {write: [./marks/a]}, %s}
  b: {allow: {write: [./marks/b]}, %s}
"""
EACH = "a1 b1 a2 none"


@pytest.fixture
def run(aw, work, programs):
    """Gives the label of the call that each write is recorded under, by the file's name."""

    def run(python, program, *args, setting="", outcome="ok"):
        for folder in ("a", "b", "none"):
            (work / "marks" / folder).mkdir(parents=True)
        command = [python, programs / "following" / program, *args]
        done = aw.run(POLICY % (setting, setting), *command, check=True)
        assert "Traceback" not in done.stderr
        labels = {call["uid"]: call["args"].get("label") for call in aw.calls()} | {None: "none"}
        found = {}
        for event in aw.events(op="write", outcome=outcome):
            if (path := Path(event["path"])).is_relative_to(work / "marks"):
                found.setdefault(path.name, set()).add(labels[event["call_uid"]])
        return found

    return run


def marks(labels, ways):
    return {f"{label}.{way}": {label} for label in labels.split() for way in ways.split()}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_processes_and_pools(aw, run, python, method):
    assert run(python, "pools.py", method) == {
        **marks("a1 b1", "process own-initializer own-executor"),
        **marks(EACH, "shared-executor shared-pool shared-callback"),
        **marks("none", "shared-initializer"),
        **marks("a3 a4 b3 none", "lazy-executor lazy-pool lazy-callback"),
        "a3.lazy-initializer": {"a3", "a4"},
    }
    assert aw.breaches() == []


def test_initializers_of_threads_and_signal_handlers(aw, run, python):
    assert run(python, "threads.py") == {
        **marks(EACH, "initializer own shared older"),
        **marks("none", "shared-initializer older-initializer handler restored-handler"),
        **marks("a1", "after-handler own-handler"),
    }
    assert aw.breaches() == []


def test_greenlets(aw, run, stocked_python):
    assert run(stocked_python, "greenlets.py") == {
        **marks("a1 b1", "before-switch after-switch"),
        **marks(EACH, "child"),
        **marks("a2", "program"),
        **marks("none", "between at-the-end"),
    }
    assert aw.breaches() == []


@pytest.mark.parametrize("patched", ["before", "after"])
def test_gevent(aw, run, stocked_python, patched):
    ways = "after-sleep spawned later thread-pool thread program"
    assert run(stocked_python, "with_gevent.py", patched) == marks(EACH, ways)
    assert aw.breaches() == []


@pytest.mark.framework
@pytest.mark.parametrize("version", [pythons.VERSIONS[0], pythons.NEWEST])
def test_joblib(run, version):
    assert run(pythons.interpreter(version), "with_joblib.py") == {
        **marks(EACH, "parallel"),
        **marks("a1", "initializer executor"),
    }


def test_trio(aw, run, stocked_python):
    assert run(stocked_python, "with_trio.py") == marks(EACH, "after-sleep thread program")
    assert aw.breaches() == []


@pytest.mark.parametrize("setting", ["", "isolate: thread"], ids=["usual", "thread"])
def test_generators(aw, run, python, setting):
    assert run(python, "generators.py", setting=setting) == {
        **marks("a1 b1", "first second closed later closed-by-the-loop"),
        **marks("a19 b19", "block later-block"),
        **marks("none", "between later-between after-blocks"),
    }
    assert aw.breaches() == []


LEFT_BEHIND = marks("a1", "thread thread-pool process-pool program task")


def test_a_background_calls_work_keeps_its_grants(aw, run, python):
    found = run(python, "left_behind.py", setting="background: true")
    assert found == LEFT_BEHIND | marks("b1", "go")
    assert aw.breaches() == []


@pytest.mark.parametrize("python", ["own"], indirect=True)
def test_another_calls_work_loses_them_and_stays_its_own(work, run, python):
    assert run(python, "left_behind.py", outcome="denied") == LEFT_BEHIND
    assert list((work / "marks/a").iterdir()) == []


BROWSE = """
import json, sys, agentwatch
from playwright.sync_api import Error, sync_playwright

def read(url):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=sys.argv[1]).new_page()
        try:
            page.goto(url)
        except Error:
            return "refused"
        return page.inner_text("body")

tools = [agentwatch.tool(name=name)(read) for name in ("limited", "free")]
print(json.dumps([tool(sys.argv[2]) for tool in tools]))
"""


@pytest.mark.framework
def test_playwrights_browser_is_its_calls(aw, work, tmp_path):
    policy = """
        version: 1
        extends: [builtin:default]
        tools:
          limited: {forbid: {read: [./page.txt]}}
    """
    chromium = shutil.which("chromium") or pytest.skip("needs Chromium")
    (work / "page.txt").write_text("the page")
    (tmp_path / "home").mkdir()
    _, script = aw.script(BROWSE)
    command = [pythons.interpreter(pythons.NEWEST), script, chromium, (work / "page.txt").as_uri()]
    with llm.loopback_only():
        done = aw.run(policy, *command, env={"HOME": str(tmp_path / "home")}, check=True)
    assert json.loads(done.stdout) == ["refused", "the page"]
    breaches = {(breach["tool"], breach["path"]) for breach in aw.breaches()}
    assert breaches == {("limited", str(work / "page.txt"))}
    browsers = [event for event in aw.events(op="exec") if "chromium" in event["path"]]
    assert {event["tool"] for event in browsers} == {"limited", "free"}
