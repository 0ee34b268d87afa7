"""What happens at the start of every Python process in a run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import agentwatch

MODULES = "import sys; print(*sorted(sys.modules))"
POLICY = "{version: 1, extends: [builtin:python], orchestrator: {allow: {read: [.]}}}"


def python(code, *path):
    env = {**os.environ, "PYTHONPATH": ":".join(map(str, path))}
    return subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()


@pytest.fixture
def ours(tmp_path):
    (tmp_path / "ours").mkdir()
    source = Path(agentwatch.__file__).parent / "shim/_sitecustomize.py"
    shutil.copy(source, tmp_path / "ours/sitecustomize.py")
    return tmp_path / "ours"


def test_it_imports_nothing(ours):
    assert set(python(MODULES, ours)) - set(python(MODULES)) <= {"sitecustomize"}


def test_the_sitecustomize_that_it_hides_still_runs(ours, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("WHOSE = 'theirs'")
    code = "import sitecustomize, sys; print(sitecustomize.WHOSE, *sys.path[1:3])"
    assert python(code, ours, tmp_path) == ["theirs", str(ours), str(tmp_path)]


@pytest.mark.kernel
def test_a_programs_own_modules_of_common_names_are_left_alone(aw, work):
    for name in ("agents", "autogen", "strands"):
        (work / f"{name}.py").write_text("Agent = 'mine'")
    code = "import agents, autogen, strands; print(agents.Agent, autogen.Agent, strands.Agent)"
    assert aw.python(POLICY, code, check=True).stdout == "mine mine mine\n"
