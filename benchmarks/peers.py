"""The tracers that agentwatch is measured beside. Each sees only the benchmark's own cgroup."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from agentwatch.core.linux import cgroups
from benchmarks.bench import cpu_seconds
from tests.guest import packages

_CACHE = Path(__file__).parents[1] / ".cache/guest"
# In a mount namespace of the tracer's own, so that nothing stays mounted.
_WITH_TRACEFS = (
    "mount -t tmpfs none /sys/kernel/debug && mkdir /sys/kernel/debug/tracing && "
    'mount -t tracefs none /sys/kernel/debug/tracing && exec "$@"'
)


Peer = Callable[[int], tuple[list[str], dict[str, str]]]


class Unavailable(Exception):
    pass


def bpftrace(cgroup: int) -> tuple[list[str], dict[str, str]]:
    if not shutil.which("bpftrace"):
        raise Unavailable("apt-get install bpftrace")
    probe = f"tracepoint:syscalls:sys_enter_openat /cgroup == {cgroup}/"
    program = probe + '{ printf("%d %s\\n", pid, str(args->filename)); }'
    return ["bpftrace", "-e", program], {"BPFTRACE_STRLEN": "128", "BPFTRACE_PERF_RB_PAGES": "4096"}


def bcc(cgroup: int) -> tuple[list[str], dict[str, str]]:
    """It reads no kernel structure, so where this kernel has no headers the guest's will do."""
    environment = {}
    if not os.path.exists(f"/lib/modules/{os.uname().release}/build"):
        release = packages.release(packages.kernel(_CACHE))
        sources = packages.headers(_CACHE, release) / "usr/src"
        merged = _CACHE / f"merged-headers-{release}"
        if not merged.exists():
            for part in sorted(sources.iterdir()):
                for name in ("include", "arch"):
                    shutil.copytree(part / name, merged / name, symlinks=True, dirs_exist_ok=True)
        environment["BCC_KERNEL_SOURCE"] = str(merged)
    return [
        "/usr/bin/python3",
        str(Path(__file__).with_name("bcc_logger.py")),
        str(cgroup),
    ], environment


def traced(peer: Peer, command: list[str], folder: Path, count: int) -> tuple[str, float, int]:
    """The command's output, the tracer's CPU seconds, and how many lines it printed."""
    with _cgroup() as cgroup, (folder / "trace").open("w+") as output:
        arguments, environment = peer(cgroup.id)
        tracer = subprocess.Popen(
            ["unshare", "-m", "sh", "-c", _WITH_TRACEFS, "-", *arguments],
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **environment},
        )
        try:
            while "Attaching" not in (said := (folder / "trace").read_text()):
                if tracer.poll() is not None:
                    raise Unavailable(said.strip().rpartition("\n")[2])
                time.sleep(0.05)
            time.sleep(0.5)  # bpftrace says so before it has
            before = cpu_seconds(tracer.pid)
            enter = f'echo 0 > {cgroup.path}/cgroup.procs && exec "$@"'
            printed = subprocess.check_output(["sh", "-c", enter, "-", *command], text=True)
            size = -1
            while size != (size := os.fstat(output.fileno()).st_size):
                time.sleep(0.2)
            used = cpu_seconds(tracer.pid) - before
        finally:
            tracer.send_signal(signal.SIGKILL)
            tracer.wait()
    return printed, used, min(count, (folder / "trace").read_text().count("/f"))


@contextlib.contextmanager
def _cgroup() -> Iterator[cgroups.Cgroup]:
    cgroup = cgroups.create(cgroups.own(), f"benchmark-{os.getpid()}")
    try:
        yield cgroup
    finally:
        cgroup.remove()
