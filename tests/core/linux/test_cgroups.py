import os
import subprocess
import sys

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import cgroups

pytestmark = pytest.mark.kernel


@pytest.fixture
def cgroup():
    made = cgroups.create(cgroups.own(), f"agentwatch-test-{os.getpid()}")
    yield made
    made.remove()


def start_in(cgroup, *command):
    script = 'echo 0 > "$0/cgroup.procs" && echo && exec "$@"'
    process = subprocess.Popen(["sh", "-c", script, cgroup.path, *command], stdout=subprocess.PIPE)
    assert os.read(process.stdout.fileno(), 1) == b"\n"
    return process


def test_processes_of_child_cgroups_are_counted_and_killed(cgroup):
    child = cgroups.create(cgroup.path, "child")
    assert child.level == cgroup.level + 1
    assert not cgroup.populated()
    with start_in(child, "sleep", "600") as process:
        assert cgroup.populated()
        assert cgroup.pids() == [process.pid]
        cgroup.remove()
        assert process.wait() == -9
    assert not os.path.exists(cgroup.path)
    cgroup.kill()
    assert (cgroup.pids(), cgroup.populated()) == ([], False)


def test_the_level_is_the_true_one_inside_a_cgroup_namespace(cgroup, tmp_path):
    child = cgroups.create(cgroup.path, "child")
    probe = "from agentwatch.core.linux.cgroups import *; print(own(), Cgroup(own()).level)"
    script = 'mount -t cgroup2 none "$0" && exec "$@"'
    inside = ["unshare", "-Cm", "sh", "-c", script, tmp_path, sys.executable, "-c", probe]
    with start_in(child, *inside) as process:
        assert process.stdout.read().decode().split() == [str(tmp_path), str(child.level)]


def test_a_cgroup_that_cannot_be_made_is_explained(tmp_path):
    with pytest.raises(AgentwatchError, match="writable cgroup v2 mount"):
        cgroups.create(str(tmp_path / "missing"), "run")
