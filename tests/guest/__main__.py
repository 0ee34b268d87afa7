"""Run the guest tests, or COMMAND, as root on the distribution's kernel under QEMU."""

import argparse
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.guest import roots
from tests.guest.machine import Guest
from tests.guest.packages import GuestError

_CHECKOUT = Path(__file__).resolve().parents[2]
_CACHE = (_CHECKOUT / ".cache/guest").resolve()
_PYTEST = ["-m", "pytest", "-m", "guest", "-p", "no:cacheprovider"]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/guest", description=__doc__)
    add = parser.add_argument
    add("--lsm", choices=["bpf", "none"], default="bpf", help="is bpf an active LSM? (bpf)")
    add("--engine", choices=["auto", "lsm", "tracepoint", "bcc"], default="auto")
    add("--headers", action="store_true", help="lay in the kernel's headers; bcc implies it")
    add("--no-btf", action="store_true", help="hide /sys/kernel/btf")
    add("--suite", help="boot the kernel of this Debian suite, such as trixie-backports")
    add("--series", help="boot this kernel of the suite in place of its usual one, such as 6.12")
    add("--arch", choices=["amd64", "arm64"], default="amd64")
    add("--fresh", action="store_true", help="boot a new Debian with systemd, and no .venv")
    add("--preempt", choices=["none", "voluntary", "lazy", "full"], help="the kernel's preempt=")
    add("--show", metavar="PATH", action="append", default=[], help="a host path under /tmp")
    add("--cpus", type=int, default=1, help="more are slower on a busy host (1)")
    add("--timeout", metavar="SECONDS", type=float, default=1800)
    add("command", metavar="-- COMMAND", nargs="*", help="if it starts with -, pytest's options")
    return parser.parse_args()


def _pytest(python: Path, options: list[str]) -> list[str]:
    """Collects here first. The guest then imports only the files that it needs, and finds their
    assertions already rewritten."""
    command = [*_PYTEST, *options]
    listing = subprocess.run(
        [sys.executable, *command, "--collect-only", "--verbosity=-1"],
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": ""},
        capture_output=True,
        text=True,
    )
    if listing.returncode:
        print(listing.stdout + listing.stderr, end="")
        sys.exit(listing.returncode)
    files = sorted(set(re.findall(r"^(\S+\.py)::", listing.stdout, re.MULTILINE)))
    return [str(python), *command, "-o", f"testpaths={' '.join(files)}"]


def _run(options: argparse.Namespace) -> int:
    python, root, variables = Path(sys.executable), None, {}
    shown = [_CHECKOUT, _CACHE, sys.prefix, ".", *options.show]
    if options.fresh:
        root, python = roots.fresh(_CACHE), Path("/usr/bin/python3")
        variables = {"WHEELS": str(roots.wheels(_CACHE, _CHECKOUT))}
    elif options.arch == "arm64":
        root, python = roots.arm64(_CACHE), roots.arm64_python(_CACHE, _CHECKOUT)
    if root:
        shown.append(_git_folder())
    command = options.command
    if not command or command[0].startswith("-"):
        command = _pytest(python, command)
    # The guest cannot write byte code, and compiling there is slow.
    compile_all = [sys.executable, "-m", "compileall", "-qq", "agentwatch", "tests"]
    subprocess.run(compile_all, cwd=_CHECKOUT)
    passed_on = {k: v for k, v in os.environ.items() if k == "CI" or k.startswith("AGENTWATCH_")}
    guest = Guest(
        command=command,
        cwd=Path.cwd(),
        environment={
            **passed_on,
            **variables,
            "PATH": f"{python.parent}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": "/root",
            "LANG": "C.UTF-8",
            "AGENTWATCH_TEST_GUEST": "1",
            "AGENTWATCH_TEST_ENGINE": options.engine,
            "HYPOTHESIS_STORAGE_DIRECTORY": "/tmp/hypothesis",
        },
        shown=[Path(path).resolve() for path in shown],
        bpf_lsm=options.lsm == "bpf",
        headers=options.headers or options.engine == "bcc",
        btf=not options.no_btf,
        cpus=options.cpus,
        time_limit=options.timeout,
        suite=options.suite,
        preempt=options.preempt,
        series=options.series,
        arch=options.arch,
        root=root,
        systemd=options.fresh,
    )
    return guest.run(_CACHE)


def _git_folder() -> Path:
    """A linked worktree has its history elsewhere."""
    ask = ["git", "-c", f"safe.directory={_CHECKOUT}", "rev-parse", "--git-common-dir"]
    return _CHECKOUT / subprocess.check_output(ask, cwd=_CHECKOUT, text=True).strip()


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so that QEMU ends too
    try:
        return _run(_arguments())
    except GuestError as error:
        print(f"guest: {error}", file=sys.stderr)
        return 125


if __name__ == "__main__":
    sys.exit(main())
