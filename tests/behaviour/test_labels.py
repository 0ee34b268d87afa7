import os

import pytest

from agentwatch.kernel import abi, libbpf
from agentwatch.kernel.maps import HashMap
from tests.support.scenario import Scenario, put

pytestmark = [pytest.mark.kernel, pytest.mark.guest]

POLICY = """
version: 1
extends: [builtin:python]
every_tool:
  allow: {exec: [/usr/bin, /bin, .], write: [.]}
tools:
  fetch: {taints: [web]}
  files: {}
  execute: {refuses: [web]}
"""
SCRIPT = "#!/bin/sh\necho ran\n"
STEPS = {
    "fetch": ("fetch", f"printf '{SCRIPT}' > got.sh; cat /bin/echo > got; chmod +x got.sh got"),
    "rename": ("files", "mv got.sh renamed.sh"),
    "copy": ("files", "cp renamed.sh copy.sh"),
    "opened first": ("files", "cat < /dev/null renamed.sh > piped.sh"),
    "clean": ("files", "cp honest.sh clean.sh"),
    "run renamed": ("execute", "./renamed.sh"),
    "run copy": ("execute", "sh copy.sh"),
    "run piped": ("execute", "sh piped.sh"),
    "run binary": ("execute", "./got ran"),
    "run clean": ("execute", "./clean.sh"),
    "another runs it": ("files", "./copy.sh"),
}


@pytest.fixture(scope="module")
def played(shared_installation, tmp_path_factory):
    def build(folder):
        put(folder / "work/honest.sh", SCRIPT, 0o755)

    return Scenario(shared_installation, tmp_path_factory, POLICY, STEPS, build)


@pytest.mark.parametrize("step", ["run renamed", "run copy", "run piped", "run binary"])
def test_a_label_follows_the_file_and_its_copies(played, step):
    assert (played.plain[step].out, played.watched[step].out) == ("ran\n", "")
    breach = played.breach(step)
    assert (breach["labels"], breach["rule"]) == (["web"], played.rule("refuses"))


@pytest.mark.parametrize("step", ["run clean", "another runs it"])
def test_other_files_and_other_calls_are_free(played, step):
    assert played.watched[step].out == "ran\n"
    assert played.breaches(step) == []


COMING_AND_GOING = """
import os, agentwatch
def can_read(path):
    with agentwatch.tool_call("execute", {}):
        try:
            return bool(open(path).read())
        except PermissionError:
            return False
with agentwatch.tool_call("fetch", {}):
    for name in ("pinned", "linked", *map(str, range(20))):
        with open(name, "w") as file:
            file.write("fetched")
with agentwatch.tool_call("files", {}):
    pin = os.open("pinned", os.O_PATH)
    os.link("linked", "other name")
    for name in ("pinned", "linked", *map(str, range(10))):
        os.unlink(name)
    for number in range(11, 20):
        os.replace(str(number), "10")
print(can_read("other name"), can_read("10"), can_read(f"/proc/self/fd/{pin}"), flush=True)
input()
"""


def test_deleted_files_give_their_entries_back_and_none_is_read_without_its_label(aw):
    def entries():
        fd = libbpf.pinned(f"{aw.layout.pins}/maps/labels")
        try:
            return len(list(HashMap(fd, abi.FILE_KEY, abi.FILE_LABELS)))
        finally:
            os.close(fd)

    before = entries()
    run = aw.spawn_python(POLICY + "on_forbidden: deny", COMING_AND_GOING)
    assert run.stdout.readline() == "False False False\n"
    assert entries() - before <= 2
    run.communicate("\n")
