"""`changes`, `diff` and `undo`, as a person meets them."""

import stat

import pytest

from tests.support.terminal import Terminal

pytestmark = pytest.mark.kernel


def test_changes_lists_each_kind_with_its_call(project, tmp_path):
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
    moment = project.aw.calls()[1]["started"]
    assert {each["call"] for each in project.changes("--since", moment)} == {"c2"}
    assert {each["call"] for each in project.changes("--until", moment)} == {"c1"}
    project.cli("export", "--bundle", tmp_path / "case", "--run", "last")
    for words in [], ["--call", "c2", "e"]:
        bundled = project.cli("changes", *words, "--bundle", tmp_path / "case").stdout
        assert bundled == project.cli("changes", *words).stdout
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
        (["--call", "none"], "no call 'none'"),
        (["--call", "same"], "2 calls have the id 'same'; give a uid"),
        (["--run", "abcabcabcabc-undo1"], "there is no run 'abcabcabcabc'"),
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


def test_gits_bookkeeping_does_not_hide_the_real_changes(project):
    project.sh("git init -q .; mkdir z; seq 40 | split -l 1 - z/; git add z; echo 0 > last")
    project.run("rm -r .git/objects last; echo true > .git/hooks/pre-commit")
    rows = [line.split(None, 2)[2] for line in project.cli("changes").stdout.splitlines()[1:]]
    hidden = len(project.changes()) - 2
    assert rows == [
        "deleted  ./last",
        "created  ./.git/hooks/pre-commit",
        f"deleted  ./.git/*  ({hidden} changes; give it as PATH to list them)",
    ]
    assert len(project.cli("changes", ".git").stdout.splitlines()) == hidden + 2
    assert project.undo().splitlines()[1] == "  restore     ./last"


def test_after_a_run_that_changed_nothing_the_one_before_is_named(project):
    project.alone("touch a")
    earlier = project.aw.runs()[-1]["id"]
    project.alone("ls")
    for command in ("changes", "diff", "undo"):
        assert f"try --run {earlier}" in project.cli(command).output
    assert list(project.picture()) == ["a"]


def test_the_summary_leaves_out_a_file_that_was_written_again_as_it_was(project):
    project.sh("echo 0 > a; echo 0 > b")
    said = project.run("rm a b; echo 0 > a; echo 1 > b").stderr
    assert "changed 1 file (1 modified)" in said and len(project.changes()) == 1
