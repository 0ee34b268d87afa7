import pytest

from agentwatch.store import schema
from tests.support import releases, trial_format


@pytest.fixture
def samples(tmp_path):
    """A copy of the files that the first release wrote."""
    return releases.unpack_samples(releases.FIRST, tmp_path / "samples")


@pytest.fixture
def trial(monkeypatch):
    """Makes this process a release that has the trial format."""
    monkeypatch.setattr(schema, "FORMATS", trial_format.WITH_TRIAL)


@pytest.fixture(params=["today", "trial"])
def any_release(request):
    if request.param == "trial":
        request.getfixturevalue("trial")
