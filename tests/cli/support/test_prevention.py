"""`doctor`, `policy check` and `run` go by what the machine offers a warden."""

import json
import subprocess
import sys

import pytest

from tests.support.installation import AGENTWATCH

pytestmark = pytest.mark.kernel

POLICY = """\
extends: [builtin:python]
on_ungranted: ask
everywhere: {allow: {exec: [sh, cat], write: [.], read: [/proc]}}
orchestrator:
  forbid:
    read:
      - ./secret
      - /proc/*/environ
"""
# As on WSL2: a process above has the one listener that the kernel allows.
TAKE_THE_LISTENER = """
import subprocess, sys
from agentwatch.sandbox import seccomp
listener = seccomp.try_listener()
sys.exit(subprocess.call(sys.argv[1:]))
"""
# Imports come first: another user may be unable to read this installation.
CHECK_AS_NOBODY = """
import os, sys
from agentwatch.cli.main import cli
check = ["policy", "check", "--json", "p.yaml"]
sys.stdout, kept = None, sys.stdout
try:
    cli(check)
except SystemExit:
    sys.stdout = kept
from agentwatch.cli.policies import policy
found = policy.loaded("p.yaml")
compiled = policy.compiled_here(found, policy.Layout(None))
policy.loaded, policy.compiled_here = lambda name: found, lambda *given: compiled
os.setuid(65534)
cli(check)
"""


@pytest.fixture(autouse=True)
def _files(work):
    (work / "p.yaml").write_text(POLICY)
    (work / "secret").write_text("secret\n")


def start(aw, *command, listener=True):
    outer = [] if listener else [sys.executable, "-c", TAKE_THE_LISTENER]
    streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run([*outer, *command], cwd=aw.work, env=aw.env, **streams)


def answer(aw, *command, listener=True):
    done = start(aw, *command, listener=listener)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def killed_for(checked):
    return sorted(line.split(": ")[0] for line in checked["warnings"] if "only kill" in line)


def test_with_a_warden(aw, work):
    found = answer(aw, AGENTWATCH, "doctor", "--json")
    assert (found["warden"], found["why_no_warden"]) == (True, None)
    assert found["actions"]["another forbidden file inside a granted tree"] == "refused"
    checked = answer(aw, AGENTWATCH, "policy", "check", "--json", "p.yaml")
    assert (checked["warden"], checked["note"]) == (True, None)
    assert killed_for(checked) == ([] if aw.engine == "lsm" else ["p.yaml:8"])
    done = aw.run(work / "p.yaml", "sh", "-c", ":", flags=["--require-prevention"])
    assert aw.engine == "lsm" or (done.returncode, "p.yaml:8" in done.stderr) == (125, True)
    (work / "p.yaml").write_text(POLICY.replace("      - /proc/*/environ\n", ""))
    done = aw.run(work / "p.yaml", "sh", "-c", "echo > secret", flags=["--require-prevention"])
    assert "Permission denied" in done.stderr and "no warden" not in done.stderr
    assert (work / "secret").read_text() == "secret\n"


def test_with_no_listener_the_reports_say_so(aw):
    found = answer(aw, AGENTWATCH, "doctor", "--json", listener=False)
    assert found["ok"] and not found["warden"] and "listener" in found["why_no_warden"]
    assert found["actions"]["renaming a folder above a forbidden file"] == "not stopped"
    assert (
        "Warden: no; no seccomp listener" in start(aw, AGENTWATCH, "doctor", listener=False).stdout
    )
    checked = answer(aw, AGENTWATCH, "policy", "check", "--json", "p.yaml", listener=False)
    assert checked["warden"] is False and "listener" in checked["note"]
    assert killed_for(checked) == ([] if aw.engine == "lsm" else ["p.yaml:7", "p.yaml:8"])
    assert "only a warden can ask" in checked["warnings"][-1]


def test_with_no_listener_a_run_says_so_once_and_is_enforced_without_one(aw, work, tmp_path):
    (tmp_path / "ungranted").write_text("ungranted\n")
    script = f"cat {tmp_path}/ungranted; echo $?; cat secret; echo $?; echo fine > own"
    run = [AGENTWATCH, "run", "--policy", "p.yaml"]
    done = start(aw, *run, "--", "sh", "-c", script, listener=False)
    assert done.stderr.count("no seccomp listener") == done.stderr.count("has no warden") == 1
    assert done.stdout.split()[0] == "1" and (work / "own").read_text() == "fine\n"
    ungranted, forbidden = aw.breaches()
    assert (ungranted["outcome"], ungranted["prevented"]) == ("denied", True)
    assert (forbidden["outcome"], forbidden["prevented"]) == ("killed", aw.engine == "lsm")

    done = start(aw, *run, "--require-prevention", "--", "sh", "-c", ": > ran", listener=False)
    assert (work / "ran").exists() == (aw.engine == "lsm")
    assert aw.engine == "lsm" or (done.returncode, "listener" in done.stderr) == (125, True)


def test_check_needs_no_daemon_and_without_root_claims_only_what_it_can_try(own):
    assert answer(own, AGENTWATCH, "policy", "check", "--json", "p.yaml")["warden"] is True
    assert not own.state.exists()
    unsure = answer(own, sys.executable, "-c", CHECK_AS_NOBODY)
    assert unsure["warden"] is None and "only root" in unsure["note"]
    assert killed_for(unsure) == ["p.yaml:8"]
    sure = answer(own, sys.executable, "-c", CHECK_AS_NOBODY, listener=False)
    assert sure["warden"] is False and "p.yaml:7" in killed_for(sure)


def test_only_without_a_warden_is_a_missing_write_grant_warned_of(aw, work):
    (work / "p.yaml").write_text("extends: [builtin:python]\neverywhere: {allow: {write: [./new]}}")
    command = [AGENTWATCH, "run", "--policy", "p.yaml", "--", "mkdir", "new"]
    for listener in (True, False):
        done = start(aw, *command, listener=listener)
        assert (f"not there yet: {work}/new" in done.stderr) == (
            not listener and aw.engine != "lsm"
        )
        (work / "new").rmdir()
