import pytest

from tests.behaviour.everyday import workstation


@pytest.fixture(scope="module")
def station(tmp_path_factory):
    """A workstation on which the user has a tmux server of their own."""
    with workstation.started(tmp_path_factory.mktemp("workstation")) as station:
        assert station.alone("tmux new -d -s own >/dev/null 2>&1", "/").returncode == 0
        try:
            yield station
        finally:
            station.alone("tmux kill-server", "/")
