"""`diff`, through real runs. tests/undo/test_random_changes.py gives git many more."""

import subprocess

import pytest

pytestmark = pytest.mark.kernel


def apply(project, patch, *options):
    subprocess.run(["git", "apply", *options], input=patch, cwd=project.work, check=True)


def test_each_calls_diff_applies_in_turn_also_after_an_undo(project):
    project.sh("""
        git init -q .; mkdir d; seq 9 > d/a; seq 30000 > log; printf 'a\\r\\nb' > dos; ln -s d link
        printf '\\0old' > binary; : > empty; echo 0 > gone
    """)
    before = project.picture()
    project.run(
        "sed -i s/5/five/ d/a; echo end >> log; printf c >> dos; git add d/a; rm empty gone",
        "mv d e; chmod +x dos; printf '\\0new' > binary; rm link; echo 1 > link; : > 'a b'",
        "echo more >> log; mkdir many; cd many; seq 300 | split -l 1",
    )
    after = project.picture()
    patches = [project.cli("diff", "--call", f"c{n}").stdout_bytes for n in (1, 2, 3)]
    assert b"# diff --git a/.git/index" in patches[0] and b"\n-5\n+five\n" in patches[0]
    assert b"rename from d/a\nrename to e/a\n" in patches[1]
    assert len(patches[0]) < 2000

    project.undo()
    assert patches == [project.cli("diff", "--call", f"c{n}").stdout_bytes for n in (1, 2, 3)]
    for patch in patches:
        apply(project, patch)
    assert outside_git(project.picture()) == outside_git(after)
    apply(project, project.cli("diff").stdout_bytes, "--reverse")
    assert outside_git(project.picture()) == outside_git(before)


def outside_git(tree):
    return {path: what for path, what in tree.items() if not path.startswith(".git")}


def test_a_diff_shows_what_the_run_left_or_says_that_it_cannot(project):
    project.sh("echo 0 > a")
    project.alone("echo 1 > a; seq 300000 > large")
    project.sh("echo mine | tee a large")
    done = project.cli("diff")
    assert done.stdout.endswith("@@ -1 +1 @@\n-0\n+1\n") and "mine" not in done.stdout
    assert "./large is left out: its contents were not kept" in done.stderr
    assert not project.cli("diff", "a").stderr


def test_a_diff_shows_what_an_open_call_has_written_so_far(project):
    project.sh("mkdir d; for f in a b d/c; do echo 0 > $f; done; seq 30000 > log")
    script = """
        seq 3 > a; sed -i s/0/1/ b; echo 1 >> d/c; mv d e; echo new > new; echo end >> log
        echo written; read _
    """
    command = project.aw.run_args(None, "agentwatch", "call", "shell", "--", "sh", "-c", script)
    run = project.aw.spawn(*command)
    assert run.stdout.readline() == "written\n"
    listed = {(change["change"], change["path"]) for change in project.changes()}
    so_far = project.cli("diff")
    run.communicate("\n")
    assert listed == {(change["change"], change["path"]) for change in project.changes()}
    assert (so_far.stdout, so_far.stderr) == (project.cli("diff").stdout, "")


def test_below_the_top_of_a_repository_it_says_what_git_needs(project):
    project.sh("git init -q .; mkdir sub; echo 0 > sub/a")
    project.aw.work = project.work / "sub"
    project.alone("echo 1 > a")
    done = project.cli("diff")
    assert "`git apply --directory=sub`" in done.stderr
    project.undo()
    apply(project, done.stdout_bytes, "--directory=sub")
    assert project.read("sub/a") == "1\n"
