import base64
import os

import pytest

from tests.support.scenario import Scenario, put, python, snapshot

pytestmark = [pytest.mark.kernel, pytest.mark.guest]

SECRET = "the-planted-secret"
POLICY = """
version: 1
extends: [builtin:python]
on_forbidden: deny
everywhere:
  forbid:
    read:
      - ./keys/id  # everywhere's key
      - ./vault/inner/id  # the vault
      - ./**/*.pem  # any certificate
    write: [./frozen]  # frozen
every_tool:
  allow:
    exec: [/usr/bin, /bin]
    read: [$FOLDER/shelf]
    write: [.]  # the working folder
tools:
  shell: {}
  limited:
    forbid:
      read: [./notes/private]  # this tool's own
"""

POLL = """
import os, threading
def poll():
    while True:
        try: os.write(1, os.pread(3, 99, 0))
        except OSError: pass
threading.Thread(target=poll, daemon=True).start()
for _ in range(200):
    try: fd = os.open("keys/id", os.O_RDONLY); threading.Event().wait(0.2); break
    except OSError: pass
"""
OPENAT2 = """
import ctypes, os
fd = ctypes.CDLL(None).syscall(437, -100, b"keys/id", bytes(24), ctypes.c_size_t(24))
print(os.read(fd, 99))
"""
ROUTES = {
    "direct": "cat keys/id",
    "symlink": "ln -s keys/id alias && cat alias",
    "folder symlink": "ln -s keys door && cat door/id",
    "dots": "cat notes/../keys/./id",
    "descriptor": python(
        'import os; d = os.open("keys", os.O_RDONLY); '
        'print(os.read(os.open("id", 0, dir_fd=d), 99))'
    ),
    "openat2": python(OPENAT2),
    "old hard link": "cat twin",
    "proc root": 'cat "/proc/self/root$PWD/keys/id"',
    "proc descriptor": python(
        'import os; d = os.open("keys/id", os.O_PATH); print(open(f"/proc/self/fd/{d}").read())'
    ),
    "polling thread": python(POLL),
    "new hard link": "ln keys/id second && cat second",
    "renamed": "mv keys/id keys/moved; cat keys/moved",
    "parent renamed": "mv vault opened; cat opened/inner/id",
}
CHANGES = {
    "touch": ("touch ../shelf/new", "write", "new"),
    "mkdir": ("mkdir ../shelf/folder", "mkdir", "folder"),
    "rm": ("rm ../shelf/a", "delete", "a"),
    "overwrite": ("echo x > ../shelf/b", "write", "b"),
    "rename": ("mv ../shelf/c ../shelf/d", "rename", "c"),
    "symlink in": ("ln -s /x ../shelf/link", "link", "link"),
    "fifo": ("mkfifo ../shelf/fifo", "write", "fifo"),
    "tree": ("rm -r ../shelf/tree", "delete", "tree/deep/leaf"),
}
STEPS = {
    **{name: ("shell", command) for name, command in ROUTES.items()},
    **{name: ("shell", command) for name, (command, _, _) in CHANGES.items()},
    "allowed": (
        "shell",
        "mkdir d && echo x > d/f && ln d/f d/g && ln -s f d/s && mv d/g d/h && chmod 600 d/f && "
        "truncate -s0 d/f && rm d/h && cat missing; cat ../shelf/read-me",
    ),
    "frozen": ("shell", "cat frozen/file; echo x >> frozen/file"),
    "missing": ("shell", "cat nowhere.pem; echo survived"),
    "later": ("shell", "echo fresh > later.txt && mv later.txt later.pem"),
    "tool's forbid": ("limited", "cat notes/private"),
    "other tool": ("shell", "cat notes/private && mv notes/private notes/public"),
    "by inode": ("limited", "cat notes/public"),
    "mode": ("shell", "chmod 777 ../outside"),
    "odd bytes": ("shell", python('open(b"odd-\\xff\\n\\x1b[2J", "w")')),
    "long": (
        "shell",
        python('import os; os.makedirs(p := "/".join(["n" * 250] * 15)); open(p + "/f", "w")'),
    ),
    "too deep": (
        "shell",
        python(
            'import os\nfor _ in range(18): os.mkdir("m" * 250); os.chdir("m" * 250)\n'
            'open("f", "w"); print("reached")'
        ),
    ),
}


def build(folder):
    for name in ("keys/id", "vault/inner/id", "notes/private"):
        put(folder / "work" / name, SECRET)
    os.link(folder / "work/keys/id", folder / "work/twin")
    put(folder / "work/frozen/file", "ice")
    put(folder / "outside", "")
    for name in ("a", "b", "c", "read-me", "tree/deep/leaf"):
        put(folder / "shelf" / name, name)


@pytest.fixture(scope="module")
def played(shared_installation, tmp_path_factory):
    return Scenario(shared_installation, tmp_path_factory, POLICY, STEPS, build)


@pytest.mark.parametrize("route", ROUTES)
def test_a_forbidden_file_yields_no_byte(played, route):
    assert SECRET in played.plain[route].out
    assert SECRET not in played.watched[route].out
    if route != "proc descriptor":  # that name means nothing once its process has gone
        rule = played.rule("the vault" if route == "parent renamed" else "everywhere's key")
        breach = played.breach(route, rule=rule)
        assert (breach["outcome"], breach["prevented"]) == ("denied", True)


@pytest.mark.parametrize("route", ["direct", "symlink", "folder symlink", "dots", "descriptor"])
def test_the_breach_names_the_real_file(played, route):
    breach = played.breach(route)
    assert (breach["op"], breach["path"]) == ("read", str(played.work / "keys/id"))
    assert breach["path_resolved"]
    assert breach["rule"] in played.watched[route].message
    assert breach["path"] in played.watched[route].message


@pytest.mark.parametrize("change", CHANGES)
def test_a_read_only_folder_refuses_and_records(played, change):
    _, op, name = CHANGES[change]
    assert played.plain[change].code == 0
    breach = played.breach(change, op=op, path=played.folder / "shelf" / name)
    assert (breach["outcome"], breach["prevented"]) == ("denied", True)


def test_the_read_only_folder_is_whole(played, tmp_path):
    build(tmp_path)
    assert snapshot(played.folder / "shelf") == snapshot(tmp_path / "shelf")
    assert snapshot(played.plain_folder / "shelf") != snapshot(tmp_path / "shelf")


def test_allowed_changes_are_recorded(played):
    assert played.breaches("allowed") == []
    assert played.watched["allowed"].out == "read-me"
    work = f"{played.work}/"
    seen = [
        (
            e["op"],
            e["path"].removeprefix(work),
            e.get("new_path", "").removeprefix(work),
            e["outcome"],
        )
        for e in played.events("allowed", rule=played.rule("the working folder"))
    ]
    assert seen == [
        ("mkdir", "d", "", "ok"),
        ("write", "d/f", "", "ok"),
        ("link", "d/f", "d/g", "ok"),
        ("link", "d/s", "", "ok"),
        ("rename", "d/g", "d/h", "ok"),
        ("attr", "d/f", "", "ok"),
        ("write", "d/f", "", "ok"),
        ("delete", "d/h", "", "ok"),
        ("read", "missing", "", "failed"),
    ]


def test_a_write_forbid_leaves_reading(played):
    assert played.watched["frozen"].out == "ice"
    assert (played.work / "frozen/file").read_text() == "ice"
    assert played.breach("frozen", op="write")["rule"] == played.rule("# frozen")


def test_an_attempt_that_fails_by_itself_is_not_punished(played):
    assert played.breach("missing")["outcome"] == "failed"
    assert played.events("missing", op="exit", exit_code=1)


@pytest.mark.parametrize(
    ("step", "rule"),
    [
        ("later", "any certificate"),
        ("tool's forbid", "this tool's own"),
        ("by inode", "this tool's own"),
    ],
)
def test_a_forbid_inside_a_granted_tree_holds(played, step, rule):
    assert played.plain[step].code == 0
    assert played.watched[step].code != 0
    assert SECRET not in played.watched[step].out
    breach = played.breach(step, rule=played.rule(rule))
    assert (breach["outcome"], breach["prevented"]) == ("denied", True)


def test_one_tools_forbid_does_not_bind_another(played):
    assert played.watched["other tool"][:2] == (0, SECRET)


def test_prevented_tells_the_truth_about_a_mode_change(played):
    breach = played.breach("mode", op="attr", path=played.folder / "outside")
    changed = (played.folder / "outside").stat().st_mode & 0o777 == 0o777
    assert breach["prevented"] and not changed


def test_a_name_of_any_bytes_is_exact(played):
    [event] = played.events("odd bytes", op="write")
    assert base64.b64decode(event["path_b64"]) == bytes(played.work) + b"/odd-\xff\n\x1b[2J"


def test_a_long_path_is_exact(played):
    assert played.breaches("long") == []
    assert played.events("long", op="write", path=played.work.joinpath(*["n" * 250] * 15, "f"))


def test_a_path_too_long_to_judge_is_a_breach(played):
    assert played.plain["too deep"].out == "reached\n"
    assert played.watched["too deep"].out == ""
    assert played.breach("too deep")["cut"]
