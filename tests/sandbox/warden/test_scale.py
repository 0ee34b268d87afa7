"""Refusals that do not depend on a search at the run's start."""

import subprocess

import pytest

from tests.support.scenario import put

pytestmark = pytest.mark.kernel

POLICY = """
extends: [builtin:default]
everywhere: {forbid: {read: ["**/.env"]}}
"""


@pytest.mark.slow
def test_twenty_runs_in_a_large_tree_overwrite_nothing(aw, work):
    for folder in range(1500):
        (here := work / f"a{folder % 50}/b{folder}").mkdir(parents=True)
        for number in range(20):
            (here / str(number)).touch()
    secrets = [work / f"a{number}/b{number}/c/d/e/.env" for number in range(20)]
    for path in secrets:
        put(path, "secret")
    policy = aw.policy(POLICY)
    script = "echo x > $0; echo survived"
    runs = [aw.spawn(*aw.run_args(policy, "sh", "-c", script, path)) for path in secrets]
    assert [run.communicate()[0] for run in runs] == ["survived\n"] * 20
    assert {path.read_text() for path in secrets} == {"secret"}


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
