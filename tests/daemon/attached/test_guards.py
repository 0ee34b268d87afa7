"""Only the function that decides, so that nothing is attached if it fails."""

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import cgroups
from agentwatch.daemon.attached import guards

pytestmark = pytest.mark.kernel


def test_the_root_cgroup_is_refused():
    root = cgroups.Cgroup(cgroups.folder_of("/"))
    cause = "it is the root cgroup" if root.level == 0 else "the daemon's own"  # in a container
    with pytest.raises(AgentwatchError, match=cause):
        guards.check(root, [])


@pytest.mark.parametrize("name", ["", ".spooler", ".proxy"])
def test_the_cgroups_of_another_installations_runs_are_refused(plots, name):
    guards.check(plots.top, [])
    inner = plots.make(f"agentwatch-0123456789ab{name}/inner")
    for cgroup in (plots.top, inner):
        with pytest.raises(AgentwatchError, match="belongs to run 0123456789ab"):
            guards.check(cgroup, [])
