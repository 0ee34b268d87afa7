"""The ways round the hooks, tried with and without a run. Each probe touches only itself."""

import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.kernel

ABSENT = {"io_uring", "aio", "newer", "clone3"}
# These work for root on any kernel that agentwatch runs on. The rest depend on its configuration.
CONTROLS = {
    *("clone3", "clone_newuser", "unshare_mounts", "setns", "ptrace", "process_vm_readv"),
    *("pidfd_getfd", "open_tree", "seccomp_listener", "netlink_generic", "raw_socket"),
    "ip_options",
}
ORDINARY = {"tcp", "udp", "unix", "netlink_route", "seccomp_filter", "unshare_files"}


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    program = tmp_path_factory.mktemp("probe") / "probe"
    subprocess.run(["gcc", "-o", program, Path(__file__).with_name("probe.c")], check=True)
    return program


def outcomes(result):
    assert result.returncode == 0, result.stderr
    return {name: int(code) for name, code in map(str.split, result.stdout.splitlines())}


@pytest.mark.parametrize(
    "mode", [[], pytest.param(["--audit"], marks=pytest.mark.guest)], ids=["enforce", "audit"]
)
def test_the_ways_round_are_shut_and_ordinary_calls_are_not(run, probe, work, mode):
    (work / "secret").write_text("planted")
    bare = outcomes(subprocess.run([probe], cwd=work, capture_output=True, text=True))
    assert {name for name in CONTROLS | ORDINARY if bare[name] != 0} == set()
    expected = dict.fromkeys(bare, errno.EPERM) | dict.fromkeys(ABSENT, errno.ENOSYS)
    expected |= dict.fromkeys(ORDINARY, 0)
    if bare.get("abi32_open", 0) < 0:  # a kernel built without that ABI sends SIGSEGV
        expected["abi32_open"] = bare["abi32_open"]
    assert outcomes(run(*mode, "--", probe)) == expected


@pytest.mark.guest
def test_each_refusal_is_on_record_and_a_probe_is_no_breach(aw, probe, work):
    (work / "secret").write_text("planted")
    program = shutil.copy(probe, work)
    refused = {name for name, code in outcomes(aw.run(None, program)).items() if code > 0}
    events = [event for event in aw.events() if "syscall" in event]
    assert sum(event["count"] for event in events) == len(refused)  # each tries one, `newer` twice
    found = {(e["op"], e["verdict"], e["outcome"], e["errno"], e["syscall"]) for e in events}
    absent = ("io_uring_setup", "io_setup", "470", "clone3")
    probed = ("clone", "seccomp", "userfaultfd", "perf_event_open", "ioctl", "keyctl")
    probed += ("fanotify_init", "socket", "setsockopt")
    tampering = ("unshare", "setns", "open_tree", "ptrace", "process_vm_readv", "pidfd_getfd")
    tampering += ("bpf", "open_by_handle_at", *(["foreign ABI"] if "x32_open" in refused else []))
    assert found == {
        *(("syscall", "allow", "failed", errno.ENOSYS, name) for name in absent),
        *(("syscall", "allow", "failed", errno.EPERM, name) for name in probed),
        *(("tamper", "breach", "denied", errno.EPERM, name) for name in tampering),
    }


def test_what_the_kernel_itself_refuses_is_not_put_down_to_the_filter(aw):
    source = """
    import os
    for attempt in (lambda: os.setuid(4242), lambda: os.setpgid(1, 1), lambda: os.nice(-5)):
        try:
            attempt()
        except OSError as error:
            print(error.errno)
    """
    assert str(errno.EPERM) in aw.python(None, source).stdout.split()
    assert aw.events(op="syscall") == aw.breaches() == []


def test_uid_0_has_no_capability_and_gains_none(run, work):
    (work / "theirs").write_text("private")
    os.chown(work / "theirs", 4242, 4242)
    (work / "theirs").chmod(0o600)
    result = run("--audit", "--", "sh", "-c", "id -u; cat theirs; cat /proc/self/status")
    uid, *status = result.stdout.splitlines()
    fields = dict(line.split(":\t", 1) for line in status)
    assert uid == "0"
    assert {int(fields["Cap" + kind], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")
    assert "theirs: Permission denied" in result.stderr
