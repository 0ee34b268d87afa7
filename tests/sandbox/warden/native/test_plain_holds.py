"""The holds that C answers end as those that Python does. A symlink on the way picks Python."""

import hashlib
import json
import os
import subprocess

import pytest

from agentwatch.undo.keeping.shelves import Shelf
from tests.support.scenario import put

pytestmark = pytest.mark.kernel

CHANGES = """
import ctypes, os, random, sys, agentwatch
dice, top = random.Random(int(sys.argv[1])), sys.argv[2]
names = ["a", "b", "c", "d", "a/a", "a/b", "a/a/a", ".env", "old0", "old1", "old2", "empty"]
names += ["x" * 256]
flags = [os.O_WRONLY, os.O_RDWR | os.O_EXCL, os.O_WRONLY | os.O_APPEND, os.O_WRONLY | os.O_TRUNC]
held = []

def write(path):
    held.append(os.open(path, os.O_CREAT | dice.choice(flags), dice.choice([0o666, 0o755])))
    os.write(held[-1], dice.randbytes(dice.randrange(3)))
    if dice.random() < 0.9:
        os.close(held.pop())

deeds = [write, write, os.unlink, os.unlink, os.mkdir, os.rmdir, lambda path: os.chmod(path, 0o700)]
deeds += [lambda path: os.rename(path, f"{top}/{dice.choice(names)}")]
deeds += [lambda path: os.utime(path, (1, 2)) or print(os.stat(path).st_mtime)]
deeds += [lambda path: os.chown(path, 0, 0, follow_symlinks=False)]
deeds += [lambda path: os.close(os.open(path, dice.choice(flags[:1] + flags[2:])))]
deeds += [lambda path: os.symlink("nowhere/x", f"{top}/s"), lambda path: os.unlink(f"{top}/s")]
deeds += [lambda path: os.link(f"{top}/twin", f"{top}/t"), lambda path: os.unlink(f"{top}/t")]
deeds += [lambda path: os.close(ctypes.CDLL(None).creat(path.encode(), 0o640))]
for call in range(12):
    with agentwatch.tool_call("t", {}):
        os.umask(dice.choice([0o022, 0o077]))
        for _ in range(100):
            try:
                dice.choice(deeds)(f"{top}/{dice.choice(names)}")
                print(0)
            except OSError as error:
                print(error.errno)
        while held and dice.random() < 0.7:
            os.close(held.pop())
"""
POLICY = "{extends: [builtin:default], on_forbidden: deny}"


def play(aw, folder, seed, top):
    for name, text in {"old0": "0", "old1": "1", "old2": "2", "empty": "", "twin": "t"}.items():
        put(folder / "real" / name, text)
    (folder / "link").symlink_to("real")
    printed = aw.python(POLICY, CHANGES, seed, top, cwd=folder, check=True).stdout
    inside = os.fsencode(folder)
    steps = Shelf(aw.layout, aw.runs()[-1]["id"]).read().steps
    first = min(min(step.calls) for step in steps)

    def told(state):
        return state and (state.mode, state.uid, state.links, state.size, state.sha256)

    def shown(step):
        calls = [call - first for call in step.calls]
        has_handle = step.kind.name == "DELETE" and step.before.links > 1
        paths = [path.removeprefix(inside) for path in (step.path, step.other)[: 2 - has_handle]]
        return repr((calls, step.kind, step.loss, paths, told(step.before), told(step.after)))

    events = [
        (event["op"], event["path"].removeprefix(str(folder)), event["outcome"])
        for event in aw.events()
        if event.get("path", "").startswith(f"{folder}/real/") and event["outcome"] != "failed"
    ]
    return printed, sorted(map(shown, steps)), set(events)


@pytest.mark.parametrize("seed", [1, 2])
def test_both_give_the_same_results_steps_and_record(aw, work, seed):
    plain, linked = (play(aw, work / top, seed, top) for top in ("real", "link"))
    assert plain[0].split().count("0") > 150 and "13" in plain[0].split()
    for ours, theirs in zip(plain, linked, strict=True):
        assert ours == theirs


AS_GIT_DOES = """
import os, sys, agentwatch
with agentwatch.tool_call("t", {}, call_id="first"):
    for name, text in {"a": "kept", "b": "", "c": "added to", "d": "lock", "e": "deleted"}.items():
        with open("new", "x") as file:
            file.write(text)
        os.chmod("new", 0o640)
        os.link("new", name)
        os.unlink("d" if name == "d" else "new")
        if name == "d":
            os.rename("new", "d")
    with open("c", "a") as file:
        file.write(" later")
    os.unlink("e")
with agentwatch.tool_call("t", {}, call_id="second"), open("a", "w") as file:
    file.write("overwritten")
"""


def test_a_new_file_that_is_linked_into_place_is_followed_there(aw, work):
    def tree():
        return {path.name: path.read_text() for path in work.glob("?")}

    aw.python(None, AS_GIT_DOES, check=True)
    left = {"a": "kept", "b": "", "c": "added to later", "d": "lock"}
    changes = map(json.loads, aw.cli("changes", "--call", "first", "--json").stdout.splitlines())
    assert {os.path.basename(c["path"]): (c["change"], c["sha256_after"]) for c in changes} == {
        name: ("created", hashlib.sha256(text.encode()).hexdigest()) for name, text in left.items()
    }
    aw.cli("undo", "--yes", "--call", "second", check=True)
    assert tree() == left
    aw.cli("undo", "--yes", "c", check=True)
    assert set(tree()) == {"a", "b", "d"}
    aw.cli("undo", "--yes", check=True)
    assert os.listdir(work) == ["agent.py"]


JUST_WRITTEN = """
import fcntl, os, subprocess, sys
from concurrent.futures import ProcessPoolExecutor

def start(name):
    fd = os.open(name, os.O_WRONLY | os.O_CREAT, 0o755)
    os.write(fd, b"#!/bin/true")
    os.close(fd)
    return subprocess.call([name])

with ProcessPoolExecutor(6) as pool:
    print(set(pool.map(start, (f"./program{number}" for number in range(600)))))
"""


def test_a_new_file_can_be_started_at_once(aw):
    assert aw.python(None, JUST_WRITTEN).stdout == "{0}\n"


AT_THE_LIMIT = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
try:
    for number in range(100):
        os.open(f"f{number}", os.O_WRONLY | os.O_CREAT)
except OSError as error:
    print(error.strerror, os.path.exists(error.filename))
"""


def test_a_task_with_no_room_for_a_descriptor_makes_no_file(aw):
    assert aw.python(None, AT_THE_LIMIT).stdout == "Too many open files False\n"


FROM_PLACE_TO_PLACE = """
import os
for name in "ab":
    os.mkdir(name)
for name in "ab":
    folder = os.open(name, os.O_PATH)
    os.mkdir("by descriptor", dir_fd=folder)
    os.close(folder)
for name in ("a", "../b"):
    os.chdir(name)
    os.mkdir("by chdir")
"""


def test_a_relative_path_starts_where_the_task_is_now(aw, work):
    aw.python(None, FROM_PLACE_TO_PLACE, check=True)
    for name in "ab":
        assert sorted(os.listdir(work / name)) == ["by chdir", "by descriptor"]


MANY = """
import agentwatch
with agentwatch.tool_call("first", {}):
    for number in range(3000):
        with open(f"f{number}", "w") as file:
            file.write("first")
print(flush=True)
with agentwatch.tool_call("second", {}), open("f0", "w") as file:
    file.write("second")
"""


def test_many_files_that_are_hashed_after_their_call_are_known_as_it_left_them(aw, work):
    run = aw.spawn(*aw.run_args(None, *aw.script(MANY)))
    run.stdout.readline()
    (work / "f1").write_text("a person's")
    run.communicate()
    first, second = (hashlib.sha256(text).hexdigest() for text in (b"first", b"second"))
    steps = Shelf(aw.layout, aw.runs()[-1]["id"]).read().steps
    left = [(os.path.basename(s.path), s.after.sha256) for s in steps if s.kind.name == "WRITE"]
    assert [digest for name, digest in left if name == b"f0"] == [first, second]
    assert dict(left)[b"f1"] in (first, None) and len(left) == 3001
    assert {digest for name, digest in left if name not in (b"f0", b"f1")} == {first}
    refused = aw.cli("undo", "--yes")
    assert refused.returncode == 1 and "f1" in refused.stdout + refused.stderr
    assert (work / "f1").read_text() == "a person's"


UNPACKED = """
import os
fd = os.open("made", os.O_WRONLY | os.O_CREAT, 0o600)
for each in fd, os.open("old", os.O_RDONLY), os.open(".", os.O_RDONLY):
    os.utime(each, (1, 2))
    os.fchown(each, -1, -1)
    os.fchmod(each, 0o751)
try:
    os.fchmod(os.open("../outside", os.O_PATH), 0o751)
except OSError:
    print("refused")
"""


def test_attributes_are_set_through_a_descriptor_and_can_be_undone(aw, work):
    old, outside = work / "old", work.parent / "outside"
    for path in old, outside:
        put(path, "old")
    modes = [path.stat().st_mode for path in (old, work, outside)]
    assert aw.python(POLICY, UNPACKED).stdout == "refused\n"
    for status in map(os.stat, (work / "made", old, work)):
        assert (status.st_mode & 0o7777, status.st_mtime) == (0o751, 2)
    aw.cli("undo", "--yes", check=True)
    assert [path.stat().st_mode for path in (old, work, outside)] == modes
    assert not (work / "made").exists()


def test_a_file_dated_after_2262_is_kept_like_any_other(aw, work):
    for name in "abc":
        put(work / name, name)
        os.utime(work / name, (0, 1 << 33 | 1 << 32))
    aw.run(None, "sh", "-c", "rm a b; echo more >> c", check=True)
    steps = Shelf(aw.layout, aw.runs()[-1]["id"]).read().steps
    assert [step.before.mtime for step in steps] == [(1 << 63) - 1] * 3


@pytest.mark.slow
def test_more_new_files_than_the_warden_has_descriptors_for(aw, work):
    script = "for i in $(seq 3000); do echo $i > f$i; done; rm f*0"
    limited = ["prlimit", "--nofile=1024:1024", aw.program, *aw.run_args(None, "sh", "-c", script)]
    subprocess.run(limited, cwd=work, env=aw.env, check=True)
    steps = Shelf(aw.layout, aw.runs()[-1]["id"]).read().steps
    written = {step.path for step in steps if step.kind.name == "WRITE" and step.after.sha256}
    assert {os.fsencode(path) for path in work.iterdir()} <= written
    assert len(os.listdir(work)) == 2700
