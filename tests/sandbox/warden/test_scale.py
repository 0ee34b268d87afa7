"""Refusals that do not depend on a search at the run's start."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.scenario import put

pytestmark = pytest.mark.kernel

POLICY = """
extends: [builtin:default]
everywhere: {forbid: {read: ["**/.env"]}}
"""


@pytest.mark.slow
def test_sixty_runs_at_once_in_a_tree_of_300_000_files(own, work):
    for folder in range(3000):
        (here := work / f"a{folder % 60}/b{folder}").mkdir(parents=True)
        (here / "0").touch()
        for number in range(1, 100):
            os.link(here / "0", here / str(number))  # much quicker than a new file
    secrets = [work / f"a{number}/b{number}/c/d/e/.env" for number in range(60)]
    for path in secrets:
        put(path, "secret")
    policy = own.start().policy(POLICY)
    script = "echo ready; read go; cat $0; echo x > $0; cat ${0%/c/d/e/.env}/*; echo survived"
    runs = [own.spawn(*own.run_args(policy, "sh", "-c", script, path)) for path in secrets]
    assert [run.stdout.readline() for run in runs] == ["ready\n"] * 60
    for run in runs:
        print(file=run.stdin, flush=True)
    assert [run.communicate()[0] for run in runs] == ["survived\n"] * 60
    assert {path.read_text() for path in secrets} == {"secret"}
    for record in own.runs():
        secret = Path(record["command"][-1])
        breaches = [(e["op"], e["path"], e["prevented"]) for e in own.breaches(record["id"])]
        assert breaches == [("read", str(secret), True), ("write", str(secret), True)]
        read = {event["path"] for event in own.events(record["id"], op="read", outcome="ok")}
        assert read >= {str(secret.parents[3] / str(number)) for number in range(100)}
        assert (record["lost"], record["lost_unknown"]) == (0, False)


def test_git_gives_its_own_errors_beside_a_forbidden_file(aw, work):
    for name in (".env", "junk"):
        put(work / name, "secret")
    subprocess.run(["git", "init", "-q"], cwd=work, check=True)

    def git(*words):
        return aw.run(None, "agentwatch", "call", "sh", "--", "git", *words)

    added = git("add", "-A")
    assert (added.returncode, (work / ".git/index.lock").exists()) == (128, False)
    assert "unable to index file '.env'" in added.stderr
    assert git("clean", "-fdx").returncode == 1
    assert ((work / ".env").read_text(), (work / "junk").exists()) == ("secret", False)
