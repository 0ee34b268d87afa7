"""`changes`, `diff` and `undo`, as a person meets them."""

import stat

import pytest

from tests.support.terminal import Terminal

pytestmark = pytest.mark.kernel


def test_changes_lists_each_kind_with_its_call(project):
    project.sh("for f in a b c d; do echo 0 > $f; done")
    project.run("echo 1 > a; rm b", "mv c e; chmod +x d; mkdir \"$(printf 'x\\033[2J')\"")
    assert project.cli("changes").stdout.splitlines() == [
        "CALL  TOOL   CHANGE      PATH",
        "c1    shell  deleted     ./b",
        "c1    shell  modified    ./a",
        "c2    shell  renamed     ./c -> ./e",
        "c2    shell  attributes  ./d  (mode 644 -> 755)",
        "c2    shell  created     ./x\\x1b[2J/",
    ]
    uid = project.aw.calls()[0]["uid"]
    (change,) = project.changes("--call", uid, "a")
    wanted = {"path": str(project.work / "a"), "call": "c1", "call_uid": uid, "undoable": True}
    assert wanted.items() <= change.items()
    for path in (project.aw.state / "undo", *project.kept()):
        assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode) & 0o77) == (0, 0)


def test_undo_asks_first(project):
    project.run("echo 1 > a")
    assert "remove      ./a" in project.cli("undo", "--dry-run").stdout
    for typed in ("n\n", ""):
        done = project.aw.cli("undo", input=typed)
        assert done.returncode == 1 and "Nothing was changed" in done.stdout
    assert project.read("a") == "1\n"
    project.aw.cli("undo", input="y\n", check=True)
    assert not project.picture()


def test_bad_input_is_named(project):
    project.alone("for f in a b; do agentwatch call shell --id same -- touch $f; done")
    for words, said in [
        (["--call", "none"], "has no call 'none'"),
        (["--call", "same"], "2 calls have the id 'same'; give a uid"),
        (["--run", "abc-undo1"], "there is no run 'abc'"),
        (["--call", "a", "--from", "b"], "not both"),
        (["typo"], "has no change to"),
    ]:
        done = project.aw.cli("undo", "--yes", *words)
        assert done.returncode == 2 and said in done.stderr
    assert list(project.picture()) == ["a", "b"]


def test_a_diff_on_a_terminal_is_inert(project):
    project.run("printf 'x\\033]0;title\\007\\n' > a")
    terminal = Terminal(project.work, project.aw.env | {"NO_COLOR": "1"})
    terminal.type("agentwatch diff; exit\n")
    terminal.expect(r"\+x\\x1b\]0;title\\x07")
    terminal.shell.wait()
