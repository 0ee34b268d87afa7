"""Extended attributes and ACLs come back with what was deleted or replaced."""

import os
import struct

import pytest

from tests.support.undoing import NOBODY

pytestmark = pytest.mark.kernel

# The owner, one more user, the group, the mask and others.
ENTRIES = [(1, 7, -1), (2, 5, 1234), (4, 5, -1), (16, 5, -1), (32, 0, -1)]
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ENTRIES)
CAPABILITY = struct.pack("<5I", 0x02000000, 1 << 10, 0, 0, 0)


def attributes(project):
    return {
        path: {name: os.getxattr(path, name) for name in os.listxattr(path)}
        for path in project.work.rglob("*")
    }


@pytest.mark.parametrize(
    "deed",
    [
        "rm -rf d",
        "t=$(mktemp -d); mv d $t; rm -rf $t",
        "cp -r d e; rm -rf d; mv e d",
        "rm -rf d; mkdir d; echo 0 > d/a; : > d/empty",
        "echo 1 > t; mv t d/a; sed -i s/0/1/ d/linked",
    ],
)
def test_they_come_back_and_go_again(project, deed):
    project.sh("mkdir -p d/sub; cd d; for f in a closed linked; do echo 0 > $f; done; : > empty")
    for path in project.work.rglob("*"):
        os.setxattr(path, "user.note", os.fsencode(path.name) + b"\0\xff")
        os.setxattr(path, "system.posix_acl_access", ACL)
    os.setxattr(project.work / "d", "system.posix_acl_default", ACL)
    project.sh(f"ln d/linked d/twin; chmod 440 d/closed; chown -R {NOBODY}:{NOBODY} .")
    before = attributes(project), project.picture()
    project.alone(deed, flags=["--user", "nobody"])
    after = attributes(project), project.picture()
    assert after[0] != before[0]

    said = project.undo()
    assert (attributes(project), project.picture()) == before
    said = project.redo(said)
    assert (attributes(project), project.picture()) == after
    project.redo(said)
    assert (attributes(project), project.picture()) == before


@pytest.mark.parametrize("contents", ["", "0"])
def test_those_that_an_owner_cannot_set_are_said_to_be_lost(project, contents):
    (project.work / "server").write_text(contents)
    os.setxattr(project.work / "server", "security.capability", CAPABILITY)
    project.alone("rm server")
    assert "extended attributes" in project.changes()[0]["reason"]
    assert "./server: its extended attributes" in project.undo(code=1)
    assert project.read("server") == contents
