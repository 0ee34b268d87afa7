"""Grants and forbids follow their paths, whatever becomes of the files while a run is alive."""

import shutil
import socket

import pytest

from tests.support.scenario import put

pytestmark = pytest.mark.kernel

POLICY = """
extends: [builtin:python]
on_forbidden: deny
everywhere: {allow: {exec: [sh, cat, mkdir, rm, mv]}}
tools:
  t:
    allow:
      read: [../home/.rc, ../data/set, "../logs/app-*.log", ../not/yet/there]
      write: [../build/out, ../home/.state]
      exec: [../bin/tool]
      connect: ["unix:../service/run/api.sock"]
    forbid: {read: [../data/set/private]}
"""
# All in one call, so that nothing is made afresh between its steps.
AGENT = """
import socket, subprocess, sys, agentwatch

@agentwatch.tool(name="t")
def tool():
    print(flush=True)
    for line in sys.stdin:
        if line.endswith(".sock\\n"):
            print(socket.socket(socket.AF_UNIX).connect_ex(line.strip()), flush=True)
        else:
            done = subprocess.run(["sh", "-c", line], capture_output=True, text=True)
            print(done.returncode, *done.stdout.split(), flush=True)
tool()
"""


@pytest.fixture
def root(work):
    root = work.parent
    for name in ("dotfiles/rc", "dotfiles/state", "data/set/a", "logs/other", "build/out/a"):
        put(root / name, "old")
    put(root / "bin/tool", "#!/bin/sh\necho old", 0o755)
    for name in ("home", "service/run"):
        (root / name).mkdir(parents=True)
    for name in ("rc", "state"):
        (root / f"home/.{name}").symlink_to(f"../dotfiles/{name}")
    return root


@pytest.fixture
def do(aw, root):
    run = aw.spawn_python(POLICY, AGENT)
    run.stdout.readline()

    def do(line):
        print(line, file=run.stdin, flush=True)
        return run.stdout.readline().strip()

    return do


def replace(path, text, mode=0o644):
    put(path.with_name("next"), text, mode)
    path.with_name("next").rename(path)


def test_a_file_behind_a_symlink_and_the_symlink_itself_are_replaced(root, do):
    replace(root / "dotfiles/rc", "new")
    assert do("cat ../home/.rc") == "0 new"
    replace(root / "home/.rc", "newer")
    assert do("cat ../home/.rc") == "0 newer"
    assert do("echo x > ../home/.state; cat ../dotfiles/state") == "0 x"


@pytest.mark.parametrize("gone", ["data/set", "data"])
def test_a_folder_is_made_again(root, do, gone):
    assert do("cat ../data/set/a") == "0 old"
    (root / gone).rename(root / "aside")
    for name in ("set/a", "set/private", "beside"):
        put(root / "data" / name, "new")
    assert do("cat ../data/set/a") == "0 new"
    assert do("cat ../data/set/private ../data/beside ../aside/a ../aside/set/a") == "1"


def test_the_run_makes_its_own_folder_again(do):
    assert do("cd ../build; rm -r out && mkdir out && echo x > out/a && cat out/a") == "0 x"


def test_files_appear_under_a_wildcard_and_a_missing_path(root, do):
    for name in ("logs/app-1.log", "not/yet/there", "not/yet/granted"):
        put(root / name, "new")
    assert do("cat ../logs/app-1.log ../not/yet/there") == "0 newnew"
    assert do("cat ../logs/other ../not/yet/granted") == "1"


def test_a_program_is_replaced(root, do):
    replace(root / "bin/tool", "#!/bin/sh\necho new", 0o755)
    put(root / "bin/other", "#!/bin/sh\necho other", 0o755)
    assert (do("../bin/tool"), do("../bin/other")) == ("0 new", "126")


def test_a_service_makes_its_folder_again(root, do):
    shutil.rmtree(root / "service/run")
    (root / "service/run").mkdir()
    with socket.socket(socket.AF_UNIX) as granted, socket.socket(socket.AF_UNIX) as other:
        for server, name in ((granted, "api.sock"), (other, "admin.sock")):
            server.bind(str(root / "service/run" / name))
            server.listen()
        assert (do("../service/run/api.sock"), do("../service/run/admin.sock")) == ("0", "13")
