"""No hook is skipped, or the run fails closed. `scripts/test preempt` has a kernel that skips."""

import ctypes
import io
import os
import threading
from types import SimpleNamespace

import pytest

from agentwatch.kernel import libbpf
from agentwatch.kernel.hooks import preemption
from tests.support import floods


@pytest.mark.parametrize(
    ("release", "version", "line", "preemptible", "skips"),
    [
        ("6.1.0-37-amd64", "#1 SMP PREEMPT_DYNAMIC Debian", "quiet", False, False),
        ("6.1.0-37-amd64", "#1 SMP PREEMPT_DYNAMIC Debian", "preempt=full quiet", True, False),
        ("6.12.8-rt-amd64", "#1 SMP PREEMPT_RT Debian", "", True, False),
        ("7.3.8+deb13-amd64", "#1 SMP PREEMPT_DYNAMIC Debian", "x.preempt=none", True, True),
        ("7.3.0", "#1 SMP PREEMPT_DYNAMIC", "preempt=full preempt=none", False, False),
        ("7.0", "#1 SMP", "preempt=full", False, False),
    ],
)
def test_which_kernels_preempt(monkeypatch, release, version, line, preemptible, skips):
    monkeypatch.delenv("AGENTWATCH_PREEMPTIBLE", raising=False)
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release=release, version=version))
    monkeypatch.setattr(preemption, "open", lambda *_: io.BytesIO(line.encode()), raising=False)
    assert (preemption.is_preemptible(), preemption.skips_tracepoints()) == (preemptible, skips)


def test_only_a_busy_run_is_suspect_and_only_when_a_spare_was_skipped_too(monkeypatch):
    misses = {1: 0, 2: 0, 3: 0}
    monkeypatch.setattr(libbpf, "recursion_misses", misses.get)
    programs = {"tp-sys_exit_first": 1, "raw_tp-sys_exit_spare": 2, "cgroup-x": 3}
    watch, ticks = preemption.SkipWatch(programs), iter(range(1, 99))
    busy = SimpleNamespace(path="busy", cpu_microseconds=lambda: next(ticks))
    idle = SimpleNamespace(path="idle", cpu_microseconds=lambda: 7)
    found = []
    for skipped in ([], [1], [2, 3], [1, 2], []):
        misses.update({fd: misses[fd] + 1 for fd in skipped})
        found.append(watch.suspects([busy, idle]))
    assert found == [[], [], [], [busy], []]


@pytest.mark.kernel
@pytest.mark.guest
def test_with_spares_each_action_is_on_record_once(own, work, tmp_path):
    own.env["AGENTWATCH_PREEMPTIBLE"] = "1"
    run = floods.start(own.start(), floods.prepare(work), floods.compiled(tmp_path), 24, 300)
    assert "raw_tp-sys_exit_spare" in os.listdir(f"{own.layout.pins}/programs")
    floods.play_round(run)
    assert run.communicate()[0] == "" and run.returncode == 0
    assert (own.runs()[0]["lost"], own.runs()[0]["lost_unknown"]) == (0, False)
    assert floods.opens(own, work) == 24 * 300
    assert [floods.stored(own, f"op = '{op}'") for op in ("exec", "exit")] == [1, 25]
    source = """
    import agentwatch
    with agentwatch.tool_call("t", {}):
        open("f0").close()
        open("/etc/shadow")
    """
    assert "PermissionError" in own.python(floods.POLICY, source).stderr
    found = [(e["path"], e["count"], e["verdict"]) for e in own.events(tool="t", op="read")]
    assert found == [(str(work / "f0"), 1, "allow"), ("/etc/shadow", 1, "breach")]


@pytest.mark.kernel
@pytest.mark.guest
@pytest.mark.parametrize("daemon", ["up", "killed"])
def test_a_run_is_stopped_and_marked_when_even_the_spare_is_skipped(own, work, tmp_path, daemon):
    if not preemption.skips_tracepoints():
        pytest.skip("engine: this kernel skips no tracepoint")
    run = floods.start(own.start(), floods.prepare(work), floods.compiled(tmp_path), 8, 10**9)
    tasks, over = libbpf.pinned(f"{own.layout.pins}/maps/tasks"), threading.Event()

    def read_a_map():
        """As some other user of BPF might."""
        while not over.is_set():
            libbpf.library().bpf_map_lookup_elem(tasks, bytes(8), ctypes.create_string_buffer(256))

    if daemon == "killed":
        own.kill()
    (reader := threading.Thread(target=read_a_map)).start()
    try:
        floods.begin_round(run)
        assert run.stdout.read() == ""
    finally:
        over.set()
        reader.join()
        os.close(tasks)
    assert "the kernel has skipped hooks" in run.stderr.read()
    assert (own.runs()[0]["exit_code"], own.runs()[0]["lost_unknown"]) == (137, True)


@pytest.mark.kernel
def test_hooks_that_a_preemptible_kernel_skips_are_not_relied_on(own):
    own.env |= {"AGENTWATCH_PREEMPTIBLE": "1", "AGENTWATCH_ENGINE": "auto"}
    status = own.start().ask("status")
    assert status["attached_as"] == "lsm" or "preempt" in status["passed_over"]["fmod_ret"]
