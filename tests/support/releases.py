"""Earlier releases: running their real code, and the files that they wrote."""

import io
import platform
import shlex
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from unittest import mock

from tests.support import installation
from tests.support.scenario import put

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests/upgrade/samples"
FIRST = "3c77c49"  # store format 1, policy version 1

# It has every kind of rule, so that each part of a bound policy is stored.
POLICY = """
version: 1
extends: [builtin:python]
on_forbidden: deny
on_ungranted: deny
redact: ["acme-[0-9]{8}"]
everywhere:
  allow: {read: [./data]}
  forbid: {read: [{path: "./data/*.key", except: [./data/public.key]}]}
every_tool:
  drop_env: ["*_API_KEY"]
tools:
  write:
    args: {path: {within: ./out}}
    allow: {write: ["{path}"]}
    taints: [wrote]
  shell:
    allow: {exec: [{program: env, args: [[-0], [-u, "**"]], children: any}]}
    roles: {Reader: {}, Writer: {allow: {write: [./out]}}}
  fetch:
    when: 'args.url.startsWith("https://")'
    allow: {connect: ["{url}", "127.0.0.1:9"]}
  export:
    args: {days: {max: 90, otherwise: constrain}, kind: {allowed_values: [1, [x]]}}
    approval: {timeout: 10m}
    refuses: [wrote]
    isolate: process
"""
# It stops for a line of input before its first call, and again within it.
AGENT = r"""
import socket, agentwatch
def can(path, mode="r"):
    try:
        open(path, mode).close()
    except OSError:
        return False
    return True
def pause(word):
    print(word, flush=True)
    input()
pause("started")
with agentwatch.tool_call("write", {"path": "out/a"}, call_id="open"):
    assert can("out/a", "w") and not can("data/before.key")
    with socket.socket(type=socket.SOCK_DGRAM) as dns:  # the run's resolver refuses the name
        dns.settimeout(10)
        dns.connect(("127.0.0.1", 53))
        dns.send(b"\0\1\1\0\0\1\0\0\0\0\0\0\7refused\7invalid\0\0\1\0\1")
        dns.recv(512)
    pause("calling")
    assert can("out/a", "w") and not can("data/after.key")
with agentwatch.tool_call("write", {"path": "out/b"}, call_id="later"):
    assert can("out/b", "w")
try:
    with agentwatch.tool_call("write", {"path": "data/x"}, call_id="refused"):
        raise AssertionError("the path is not within ./out")
except agentwatch.Blocked:
    print("done")
"""


def build(commit: str, folder: Path) -> Path:
    """That commit's `agentwatch` command, with its own BPF object, on this interpreter."""
    archive = ["git", "archive", commit, "agentwatch", "ebpf", "hatch_build.py"]
    _unpack(subprocess.run(archive, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout, folder)
    compile_one = (
        "from hatch_build import *; OBJECTS.mkdir(exist_ok=True);"
        f" compile_object(compiler(), {platform.machine()!r})"
    )
    subprocess.run([sys.executable, "-c", compile_one], cwd=folder, check=True)
    return launcher(folder / "launch", "-I", str(folder / "agentwatch/cli/isolated.py"))


def unpack_source(commit: str, folder: Path) -> Path:
    archive = ["git", "archive", commit]
    _unpack(subprocess.run(archive, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout, folder)
    return folder


def launcher(path: Path, *python_arguments: str) -> Path:
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, *python_arguments])} "$@"\n')
    path.chmod(0o755)
    return path


def using(command: Path):
    """Within this block, an Installation runs that command for `agentwatch`."""
    return mock.patch.object(installation, "AGENTWATCH", str(command))


def unpack_samples(commit: str, folder: Path) -> Path:
    """See tests/upgrade/make_samples.py for what is there."""
    _unpack((SAMPLES / f"{commit}.tar.xz").read_bytes(), folder)
    return folder


def _unpack(archive: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)


def start_agent(own: installation.Installation, name: str) -> subprocess.Popen:
    """AGENT, waiting before its first call."""
    for key in "before", "after":
        put(own.work / f"data/{key}.key", "secret")
    (own.work / "out").mkdir(exist_ok=True)
    run = own.spawn_python(POLICY, AGENT, flags=["--name", name])
    assert run.stdout.readline() == "started\n", run.stderr.read()
    return run


def crash_within_a_call(own: installation.Installation, run: subprocess.Popen) -> None:
    """Kills the daemon with the agent's call open, and known to the journal but not the store."""
    own.ask("flush")
    with closing(sqlite3.connect(own.layout.store, isolation_level=None, timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "calling\n", run.stderr.read()
        own.kill()
