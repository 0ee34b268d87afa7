"""A run that makes more events than its ring holds, while something keeps them from the store."""

import contextlib
import os
import signal
import stat
from pathlib import Path

import pytest

from agentwatch.core.linux import syscalls
from agentwatch.kernel import abi
from tests.support import floods, wardens
from tests.support.installation import until

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

OPENS = 2500  # by each of two processes: over twice what the ring holds


@pytest.fixture(scope="module")
def flood(tmp_path_factory):
    return floods.compiled(tmp_path_factory.mktemp("flood"))


@pytest.fixture
def deep(work):
    return floods.prepare(work, long_names=True)


@contextlib.contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def spooled(own):
    return sorted(own.state.glob("live/*.spool/*"), key=lambda piece: int(piece.name))


def assert_exact(own, run, deep):
    out, err = run.communicate()
    assert (run.returncode, out) == (0, ""), err
    record = own.runs()[-1]
    assert (record["lost"], record["lost_unknown"]) == (0, False)
    assert floods.opens(own, deep) == 2 * OPENS
    assert list(own.state.glob("live/*.spool")) == []


@pytest.mark.guest
def test_a_stuck_daemon_slows_nobody_and_the_spool_goes_once_it_is_stored(aw, deep, flood):
    run = floods.start(aw, deep, flood, 2, OPENS)
    with stopped(aw.daemon):
        floods.play_round(run)
        pieces = spooled(aw)
        assert sum(piece.stat().st_size for piece in pieces) > abi.RING_BYTES
        modes = {stat.S_IMODE(path.stat().st_mode) for path in (*pieces, pieces[0].parent)}
        assert modes == {0o600, 0o700}
    until(lambda: not spooled(aw), "the spool to go while the run lives")
    assert_exact(aw, run, deep)


def test_the_next_daemon_goes_on_in_the_spool_wherever_the_last_was_killed(own, deep, flood):
    run = floods.start(own.start(), deep, flood, 2, OPENS)
    own.kill()
    floods.play_round(run)
    for _ in range(4):
        own.start().kill()
    own.start()
    assert_exact(own, run, deep)


@pytest.fixture
def no_room_to_spool(own):
    (live := Path(own.layout.live)).mkdir(parents=True)
    syscalls.mount("test", str(live), "tmpfs", 0, "size=4m")
    yield
    own.close()
    syscalls.umount(str(live), syscalls.MNT_DETACH)


@pytest.mark.parametrize("insists", [(), ("with SIGCONT",)], ids=["shell", "sigcont"])
def test_with_no_room_the_run_waits_unseen_by_job_control(
    own, deep, flood, no_room_to_spool, insists
):
    run = floods.start(own.start(), deep, flood, 2, OPENS, *insists)
    with stopped(own.daemon):
        floods.begin_round(run)
        said = run.stderr.readline()
        assert "paused until its events can be recorded" in said and "No space left" in said
    assert run.stdout.readline() == "done\n"  # and not "stopped"
    assert run.stderr.readline() == "agentwatch: the run goes on\n"
    assert_exact(own, run, deep)


@pytest.mark.guest
def test_with_its_spooler_stopped_the_kernel_stops_each_producer(aw, deep, flood):
    run = floods.start(aw, deep, flood, 2, OPENS)
    spooler = wardens.stop_warden(run, "spooler")
    floods.begin_round(run)
    assert [run.stdout.readline(), run.stdout.readline()] == ["stopped\n"] * 2
    os.kill(spooler, signal.SIGCONT)
    assert run.stdout.readline() == "done\n"
    assert_exact(aw, run, deep)


@pytest.mark.parametrize("damage", [Path.unlink, lambda piece: os.truncate(piece, 5000)])
def test_a_damaged_spool_is_marked_and_the_rest_is_stored(own, deep, flood, damage):
    run = floods.start(own.start(), deep, flood, 2, OPENS)
    with stopped(own.daemon):
        floods.play_round(run)
        damage(spooled(own)[1])
    run.communicate()
    assert own.runs()[0]["lost_unknown"]
    assert OPENS < floods.opens(own, deep) < 2 * OPENS
