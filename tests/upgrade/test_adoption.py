"""The first release's daemon, with its own BPF programs, leaves a run to today's."""

import json
from pathlib import Path

import pytest

from agentwatch.store import schema
from tests.support import releases
from tests.support.stores import sql
from tests.support.trial_format import TRIAL

pytestmark = pytest.mark.kernel


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return releases.build(releases.FIRST, tmp_path_factory.mktemp("release"))


@pytest.fixture
def with_trial(tmp_path):
    return releases.launcher(
        tmp_path / "trial", str(releases.ROOT / "tests/support/trial_format.py")
    )


@pytest.fixture
def orphan(own, released):
    """A run with a call open, whose daemon has been killed."""
    with releases.using(released):
        run = releases.start_agent(own.start(), "old")
    releases.crash_within_a_call(own, run)
    first_entry = json.loads(Path(own.layout.journal).read_text().splitlines()[0])
    assert first_entry[2] == "call_begin"  # by position, as only the release writes it
    return run


def assert_ends_well(own, run, version):
    """The agent itself checks that its grants and forbids hold."""
    printed, errors = run.communicate("\n", timeout=60)
    assert (printed, run.returncode) == ("done\n", 0), errors
    assert sql(own.layout.store, "PRAGMA user_version") == [(version,)]
    own.cli("verify", check=True)
    calls = [(call["id"], call["decision"], bool(call["ended"])) for call in own.listing("calls")]
    assert calls == [("open", "allow", True), ("later", "allow", True), ("refused", "block", True)]
    breaches = (
        "SELECT call, coalesce(host, path) FROM events WHERE verdict = 'breach' ORDER BY time"
    )
    assert sql(own.layout.store, breaches) == [
        ("open", f"{own.work}/data/before.key"),
        ("open", "refused.invalid"),
        ("open", f"{own.work}/data/after.key"),
    ]
    assert sql(own.layout.store, "SELECT exit_code, lost FROM runs") == [(0, 0)]


def test_todays_daemon_adopts_the_run(own, orphan):
    own.start()
    assert_ends_well(own, orphan, schema.newest().version)


def test_a_daemon_with_a_newer_format_adopts_the_run_and_migrates(own, orphan, with_trial):
    with releases.using(with_trial):
        own.start()
        assert_ends_well(own, orphan, TRIAL.version)


def test_the_release_takes_over_again_from_a_daemon_that_cannot_adopt(
    own, orphan, released, with_trial
):
    (path,) = Path(own.layout.live).glob("*.json")
    good = path.read_text()
    path.write_text(json.dumps(json.loads(good) | {"format": 99}))
    with releases.using(with_trial):
        failed = own.cli("daemon")
    assert (failed.returncode, "format 99" in failed.stderr) == (2, True)
    path.write_text(good)
    with releases.using(released):
        own.start()
        assert_ends_well(own, orphan, 1)
