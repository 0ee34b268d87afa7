"""What the command inherits, how the run ends, and what happens when it cannot start."""

import base64
import os
import pwd
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from agentwatch.core.layout import RUN_PYTHON, RUN_TMP

pytestmark = pytest.mark.kernel


def descendants(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
    return [each for child in map(int, children) for each in (child, *descendants(child))]


@pytest.fixture
def started(launcher, work):
    """Starts a shell script as a run, and waits for its first line."""
    processes = []

    def start(script):
        command = [*launcher, "--", "sh", "-c", script]
        processes.append(subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE, text=True))
        assert processes[-1].stdout.readline() == "ready\n"
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_the_command_gets_the_callers_surroundings_and_no_more(run, work):
    given = {"PATH": os.defpath, "HOME": str(work), "ODD": "a\udcff\nb", "PYTHONPATH": "/x"}
    script = "umask; pwd; id -G; cat; ls /proc/$$/fd; cat /proc/$$/environ | base64 -w0"
    with open(os.devnull) as extra:
        result = run(
            *("--audit", "--", "sh", "-c", script),
            env=given,
            input="typed\n",
            umask=0o027,
            extra_groups=[4242],
            pass_fds=[extra.fileno()],
        )
    *lines, encoded = result.stdout.split("\n")
    assert lines == ["0027", str(work), "0 4242", "typed", "0", "1", "2"]
    entries = os.fsdecode(base64.b64decode(encoded)).split("\0")[:-1]
    environment = dict(entry.split("=", 1) for entry in entries)
    assert environment.pop("AGENTWATCH_RUN") in result.stderr
    assert environment == given | {
        "PYTHONPATH": f"{RUN_PYTHON}/startup.zip:{RUN_PYTHON}:/x",
        "TMPDIR": "/tmp",
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def test_signal_dispositions_are_the_callers(launcher, work):
    probe = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    bare, inside = (
        subprocess.run(["nohup", *prefix, *probe], cwd=work, capture_output=True).stdout
        for prefix in ([], [*launcher, "--"])
    )
    assert b"SigIgn" in bare
    assert inside == bare


@pytest.mark.parametrize(("script", "code"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_it_exits_as_the_command_did(run, aw, script, code):
    assert run("--name", "named", "--", "sh", "-c", script).returncode == code
    record = aw.runs()[-1]
    assert (record["name"], record["exit_code"]) == ("named", code)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signals_are_forwarded(started, name):
    process = started(f"trap 'exit 42' {name}; sleep 600 & echo ready; wait")
    process.send_signal(signal.Signals["SIG" + name])
    assert process.wait() == 42


def test_signalling_its_own_group_spares_the_caller(launcher, work):
    caller = ["sh", "-c", '"$@" -- sh -c "kill -9 0"; echo survived $?', "sh", *launcher]
    result = subprocess.run(caller, cwd=work, capture_output=True, start_new_session=True)
    assert result.stdout == b"survived 137\n"


def test_orphans_are_reaped(run):
    script = "p=$(sh -c 'sleep 0 & echo $!'); while [ -e /proc/$p ]; do sleep 0.01; done; echo gone"
    assert run("--", "sh", "-c", script).stdout == "gone\n"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_supervisor(started, ending):
    process = started("setsid sleep 600 & echo ready; wait")
    members = [os.pidfd_open(pid) for pid in descendants(process.pid)]
    assert len(members) >= 3
    process.send_signal(ending)
    process.wait()
    for member in members:
        assert select.select([member], [], [], 60 if ending == signal.SIGKILL else 0)[0]
        os.close(member)


def test_the_runs_own_temporary_folder_is_private(run):
    assert run("--", "sh", "-c", f"echo x >{RUN_TMP}/left && cat {RUN_TMP}/left").stdout == "x\n"
    assert run("--", "ls", "-A", RUN_TMP).stdout == ""
    assert not os.path.exists(RUN_TMP)


def test_a_python_that_writes_bytecode_does_not_tamper_by_starting(run, aw):
    code = (
        "import sys; print(any(hasattr(finder, 'is_agentwatch') for finder in sys.meta_path));"
        "sys.dont_write_bytecode = True;"
        "import zipfile; print(zipfile.ZipFile(sys.path[1]).testzip())"
    )
    result = run("--", "env", "-u", "PYTHONDONTWRITEBYTECODE", sys.executable, "-c", code)
    assert result.stdout == "True\nNone\n"
    assert not [event for event in aw.breaches() if RUN_PYTHON in event["path"]]


def test_another_user(run):
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        script = "id -u; id -G; echo $HOME; touch made && rm $(mktemp)"
        result = run("--user", "nobody", "--", "sh", "-c", script, cwd=folder)
        assert result.stdout.split() == [str(nobody.pw_uid), str(nobody.pw_gid), nobody.pw_dir]
        assert result.returncode == 0
        assert Path(folder, "made").owner() == "nobody"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--", "no-such-\x1b[2Jprogram"], "command not found: no-such-\\x1b[2Jprogram. Install"),
        (["--", "./plain"], "chmod +x"),
        (["--", "./orphaned-script"], "#! line"),
        (["--user", "no-such-user", "--", "touch", "started"], "no such user"),
        (["--policy", "missing.yaml", "--", "touch", "started"], "missing.yaml"),
        (["--policy", "/dev/stdin", "--", "touch", "started"], "Save the policy to a file"),
        (["--policy", "bad.yaml", "--", "touch", "started"], "bad.yaml:2"),
    ],
)
def test_a_failure_to_start_is_one_message(run, work, args, words):
    (work / "plain").write_text("touch started\n")
    (work / "orphaned-script").write_text("#!/no/such/shell\ntouch started\n")
    (work / "orphaned-script").chmod(0o755)
    (work / "bad.yaml").write_text("version: 1\nmood: enforce\n")
    result = run(*args)
    assert (result.returncode, result.stdout) == (125, "")
    assert words in result.stderr
    assert result.stderr.count("agentwatch: ") == 1
    assert not (work / "started").exists()


@pytest.mark.parametrize(
    ("lack", "remedy"),
    [
        (["unshare", "-m", "sh", "-c", 'umount -l /sys && exec "$@"', "sh"], "mount -t cgroup2"),
        (["setpriv", "--bounding-set=-sys_admin"], "CAP_SYS_ADMIN"),
    ],
    ids=["cgroup2", "capability"],
)
def test_a_missing_prerequisite_is_named_with_its_remedy(launcher, work, lack, remedy):
    command = [*lack, *launcher, "--", "touch", "started"]
    result = subprocess.run(command, cwd=work, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (125, 1)
    assert remedy in result.stderr
    assert not (work / "started").exists()


def test_a_run_cannot_start_another(run, launcher):
    result = run("--audit", "--", *launcher, "--", "true")
    assert result.returncode == 125
    assert "agentwatch call" in result.stderr


def test_closed_stdio_is_tolerated(launcher, work):
    command = ["sh", "-c", '"$@" -- sh -c "exit 3" <&- >&- 2>&-', "sh", *launcher]
    assert subprocess.run(command, cwd=work).returncode == 3


def test_require_daemon_starts_none(work, tmp_path):
    state = tmp_path / "unused"
    command = [sys.executable, "-m", "agentwatch", "--state-dir", state, "run", "--require-daemon"]
    result = subprocess.run([*command, "true"], cwd=work, capture_output=True, text=True)
    assert result.returncode == 125
    assert "agentwatch daemon" in result.stderr
    assert not state.exists()


def test_with_no_daemon_it_starts_one_that_leaves_with_the_last_run(own):
    held = own.spawn(*own.run_args(None, "sh", "-c", "echo ready; read go"))
    rivals = [own.spawn(*own.run_args(None, "true")) for _ in range(2)]
    assert held.stdout.readline() == "ready\n"
    assert [rival.wait() for rival in rivals] == [0, 0]
    daemon = os.pidfd_open(own.ask("status")["pid"])
    held.communicate("\n")
    assert select.select([daemon], [], [], 0)[0]
    os.close(daemon)
    assert [run["exit_code"] for run in own.runs()] == [0, 0, 0]
    assert not os.path.ismount(own.layout.pins)


def test_a_run_whose_daemon_died_still_stores_its_records(own, work):
    own.start()
    process = own.spawn(*own.run_args(None, "sh", "-c", "echo ready; read go; : >late; exit 4"))
    assert process.stdout.readline() == "ready\n"
    own.kill()
    process.communicate("\n")
    assert process.returncode == own.runs()[0]["exit_code"] == 4
    assert own.events(op="write", path=work / "late")
    assert not own.is_up()


def test_a_bad_policy_leaves_no_daemon_behind(own):
    assert own.run("version: 2", "true").returncode == 125
    assert not own.is_up()
    assert not os.path.ismount(own.layout.pins)


def test_a_daemon_that_cannot_start_says_why(own):
    result = own.run(None, "true", env={"AGENTWATCH_ENGINE": "steam"})
    assert result.returncode == 125
    assert "steam" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_supervisor_imports_nothing_heavy(launcher, work):
    command = [sys.executable, "-X", "importtime", *launcher[1:], "--", "true"]
    result = subprocess.run(command, cwd=work, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "agentwatch.sandbox.supervisor.lifecycle" in modules
    assert not modules & {"pydantic", "rich", "asyncio", "yaml", "sqlite3", "dns", "pyroute2"}
