"""Folders that the warden has listed before the run reads there."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.descriptors import open_in
from tests.support.installation import until
from tests.support.scenario import put
from tests.support.wardens import start, stop_warden, tell, warden_of

pytestmark = pytest.mark.kernel

FOLDERS = [f"top{number % 3}/folder{number}" for number in range(30)]


@pytest.fixture
def run(aw, work):
    for folder in FOLDERS:
        put(work / folder / "plain", "text")
    for name in ("plain", ".env"):
        put(work / "top0/mixed" / name, "text")
    run = start(aw)
    until(lambda: pins(run) >= {work / folder for folder in FOLDERS}, "the look ahead")
    return run


def pins(run):
    return set(map(Path, open_in(warden_of(run))))


def read(run, path):
    return tell(run, f"open({path!r}).read()")


def stop_once_marked(run):
    """A read goes on before its folder has a mark. The next one that waits comes after that."""
    assert read(run, "top0/mixed/.env") == "refused"
    return stop_warden(run)


def test_after_a_few_folders_a_sweep_waits_no_more(run):
    assert [read(run, f"{folder}/plain") for folder in FOLDERS[:8]] == ["text"] * 8
    warden = stop_once_marked(run)
    try:
        assert {read(run, f"{folder}/plain") for folder in FOLDERS} == {"text"}
    finally:
        os.kill(warden, signal.SIGCONT)
    assert read(run, "top0/mixed/plain") == "text"
    assert read(run, "top0/mixed/.env") == "refused"


@pytest.mark.parametrize("first", [".env", "plain"])
def test_a_name_from_outside_is_refused_at_once_where_the_run_has_not_read(run, work, first):
    put(work / FOLDERS[0] / "other", "")  # the warden rests a moment after this notice
    put(work / FOLDERS[1] / ".env", "secret")
    assert read(run, f"{FOLDERS[1]}/{first}") == {"plain": "text", ".env": "refused"}[first]
    assert read(run, f"{FOLDERS[1]}/.env") == "refused"


def test_a_folder_that_was_not_listed_ahead_waits_once_and_is_still_watched(run, work):
    for name in "ab":
        put(work / "late" / name, "text")
    assert read(run, "late/a") == "text"
    warden = stop_once_marked(run)
    try:
        assert read(run, "late/b") == "text"
    finally:
        os.kill(warden, signal.SIGCONT)
    put(work / "late/.env", "secret")
    for folder in FOLDERS[:2]:  # the first makes the warden read its notices, the second waits
        read(run, f"{folder}/plain")
    assert read(run, "late/.env") == "refused"


def test_a_reload_reaches_folders_that_were_listed_before_it(aw, run):
    policy = "{extends: [builtin:python], everywhere: {allow: {write: [.]}, forbid: {read: [%s]}}}"
    aw.cli("policy", "reload", "last", aw.policy(policy % f"./{FOLDERS[-1]}/plain"), check=True)
    assert {read(run, f"{folder}/plain") for folder in FOLDERS[:-1]} == {"text"}
    assert read(run, f"{FOLDERS[-1]}/plain") == "refused"
