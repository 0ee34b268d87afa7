import json
import os

import pytest

from agentwatch.bridges.containers import oci
from agentwatch.core.errors import AgentwatchError

pytestmark = pytest.mark.kernel  # only root's files count as installed


@pytest.fixture
def policies(tmp_path):
    for path in (tmp_path / "outside.yaml", tmp_path / "policies/web.yaml"):
        path.parent.mkdir(exist_ok=True, mode=0o755)
        path.touch(mode=0o644)
    return tmp_path / "policies"


def test_an_annotation_names_an_installed_policy_and_no_other_file(policies):
    assert oci.installed("web", str(policies)) == f"{policies}/web.yaml"
    assert oci.installed("builtin:service", str(policies)) == "builtin:service"
    for name in ("../outside", f"{policies}/web.yaml", "", "web\n", "builtin:../x", ".web"):
        with pytest.raises(AgentwatchError, match="is not the name of a policy"):
            oci.installed(name, str(policies))
    with pytest.raises(AgentwatchError, match="no such policy is installed"):
        oci.installed("outside", str(policies))


@pytest.mark.parametrize("place", ["", "web.yaml"])
@pytest.mark.parametrize("change", [lambda p: p.chmod(0o775), lambda p: os.chown(p, 1234, 0)])
def test_a_policy_that_others_can_change_is_not_installed(policies, place, change):
    change(policies / place)
    with pytest.raises(AgentwatchError, match="others than root can change"):
        oci.installed("web", str(policies))


def test_a_container_without_the_annotation_is_left_alone(policies):
    for state in ({"id": "a"}, {"annotations": None}, {"annotations": {"other": "web"}}):
        assert oci.request_for(json.dumps(state).encode(), str(policies)) is None


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (b"", "is not JSON"),
        (b"[]", "not a JSON object"),
        (b" " * (oci.MAX_STATE + 1), "larger than"),
        (b'{"annotations": {"agentwatch.policy": 1}}', "no usable `agentwatch.policy`"),
        (b'{"annotations": {"agentwatch.policy": "web"}, "id": "a", "bundle": "/"}', "`pid`"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_state_is_refused_with_the_cause(policies, state, cause):
    with pytest.raises(AgentwatchError, match=cause):
        oci.request_for(state, str(policies))
