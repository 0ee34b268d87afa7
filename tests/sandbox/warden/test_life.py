"""The warden beside its run: without the daemon, killed, stopped, and at rest."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.installation import until
from tests.support.scenario import put
from tests.support.wardens import POLICY, start, stop_warden, tell, warden_of

pytestmark = pytest.mark.kernel


@pytest.fixture
def secret(work):
    put(work / ".env", "secret")
    return work / ".env"


def test_refusals_go_on_without_the_daemon_and_are_recorded_later(own, secret):
    run = start(own.start())
    own.kill()
    for line in ("open('.env').read()", "open('.env', 'w')", "os.remove('.env')"):
        assert tell(run, line) == "refused"
    assert tell(run, "open('new', 'w').write('x')") == "1"
    own.start()
    run.communicate()
    assert (run.returncode, secret.read_text()) == (0, "secret")
    found = [(each["op"], each["prevented"]) for each in own.breaches()]
    assert found == [("read", True), ("write", True), ("delete", True)]


@pytest.mark.guest
@pytest.mark.parametrize("attempt", ["open('.env').read()", "os.rename('.env', 'moved')"])
def test_the_run_ends_with_its_warden_and_what_waited_is_not_done(aw, secret, attempt):
    run = start(aw)
    stop_warden(run)
    print(attempt, file=run.stdin, flush=True)
    time.sleep(0.2)
    os.kill(warden_of(run), signal.SIGKILL)
    run.wait()
    out, err = run.communicate()
    assert (run.returncode, secret.read_text()) == (137, "secret")
    assert "secret" not in out
    assert "it has lost its warden: it was killed" in err
    assert aw.runs()[-1]["exit_code"] == 137


def test_a_stopped_warden_holds_nothing_outside_its_run(aw, work, secret):
    run, other = start(aw), start(aw)
    warden = stop_warden(run)
    try:
        script = "cat .env; echo x > made; mv made moved; ls; /bin/true"
        subprocess.run(script, shell=True, cwd=work, timeout=30, check=True)
        assert tell(other, "open('moved').read()") == "x"
    finally:
        os.kill(warden, signal.SIGCONT)
    assert tell(run, "open('.env').read()") == "refused"


def test_the_warden_goes_with_a_killed_supervisor(aw):
    run = start(aw)
    status = Path(f"/proc/{warden_of(run)}/status")
    run.kill()

    def has_ended():
        try:
            return "zombie" in status.read_text()
        except OSError:
            return True

    assert until(has_ended)


def test_a_warden_stays_small_and_keeps_no_descriptor(aw, work):
    for number in range(2000):
        put(work / f"d{number // 10}/f{number}", "")
    run = start(aw)
    churn = "[os.rename(open(p := f'{d}/{f}').name, p) for d, _, fs in os.walk('.') for f in fs]"
    assert tell(run, f"len({churn})") == "2001"
    pool = "__import__('concurrent.futures').futures.ThreadPoolExecutor(400)"
    assert tell(run, f"len(list({pool}.map(os.mkdir, map(str, range(4000)))))") == "4000"
    folder = Path(f"/proc/{warden_of(run)}")
    assert len(list((folder / "fd").iterdir())) < 30
    [peak] = [line for line in (folder / "status").read_text().splitlines() if "VmHWM" in line]
    assert int(peak.split()[1]) < 30_000


@pytest.mark.parametrize("where", [".", "folder"])
@pytest.mark.parametrize("how", ["made", "moved"])
def test_a_forbidden_name_that_appears_from_outside_is_refused(aw, work, where, how):
    put(work / where / "plain", "secret")
    run = start(aw)
    for _ in range(3):
        assert tell(run, f"open('{where}/plain').read()") == "secret"
    if how == "made":
        put(work / where / ".env", "secret")
    else:
        (work / where / "plain").rename(work / where / ".env")
    time.sleep(0.2)  # the warden's notice of it comes a moment late
    assert tell(run, f"open('{where}/.env').read()") == "refused"


def test_a_reload_reaches_files_that_were_read_before(aw, work):
    put(work / "folder/plain", "text")
    run = start(aw)
    for _ in range(3):
        assert tell(run, "open('folder/plain').read()") == "text"
    aw.cli("policy", "reload", "last", aw.policy(POLICY.replace(".env", "plain")), check=True)
    assert tell(run, "open('folder/plain').read()") == "refused"


def test_a_syscall_that_a_signal_breaks_off_is_counted_and_tried_again(aw, work):
    run = start(aw)
    tell(run, "(signal := __import__('signal')).signal(signal.SIGALRM, lambda *_: None)")
    warden = stop_warden(run)
    try:
        print("signal.setitimer(0, 0.1), os.mkdir('made')", file=run.stdin, flush=True)
        until(lambda: aw.ask("status")["interrupted"])
    finally:
        os.kill(warden, signal.SIGCONT)
    assert run.stdout.readline().endswith("None)\n")
    assert (work / "made").is_dir()


OWN_SANDBOX = """
import ctypes, json, os, struct, subprocess, threading
libc = ctypes.CDLL(None)
MAKE_FILE = struct.pack("Q", 1 << 8)

def made(path):
    return subprocess.run(["touch", path], stderr=subprocess.DEVNULL).returncode == 0

def sandboxed():
    ruleset = libc.syscall(444, MAKE_FILE, ctypes.c_size_t(8), 0)
    rule = MAKE_FILE + struct.pack("i", os.open("inside", os.O_PATH))
    assert libc.syscall(445, ruleset, 1, rule, 0) == libc.syscall(446, ruleset, 0) == 0
    found.extend([made("inside/a"), made("b")])

found = []
os.mkdir("inside")
thread = threading.Thread(target=sandboxed)
thread.start(), thread.join()
print(json.dumps([*found, made("c")]))
"""


@pytest.mark.guest
def test_a_programs_own_landlock_rules_bind_what_the_warden_does_for_it(aw):
    assert json.loads(aw.python(None, OWN_SANDBOX, check=True).stdout) == [True, False, True]


@pytest.mark.slow
def test_cpythons_own_tests_fail_no_more_than_without_a_warden(aw, work):
    """Audit mode has the same namespaces, ids and filter, and no warden."""
    suite = [sys.executable, "-m", "test", "-v", "test_os", "test_shutil", "test_subprocess"]
    suite += ["--ignore", "*ProcessTestCaseNoPoll*"]  # the same cases again
    # Its folder is named after its pid, which is the same in both runs.
    call = ["agentwatch", "call", "sh", "--", *suite, "--tempdir"]
    runs = [
        aw.spawn(*aw.run_args(None, *call, work / name, flags=flags))
        for name, flags in (("plain", ["--audit"]), ("held", []))
    ]
    plain, held = (run.communicate("")[0].splitlines() for run in runs)
    assert sum(line.endswith("... ok") for line in held) > 400
    assert {line for line in held if line.startswith(("FAIL:", "ERROR:"))} <= set(plain)
