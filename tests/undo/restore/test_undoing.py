"""What an undo gives back, through real runs."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.support.undoing import NOBODY

pytestmark = pytest.mark.kernel

GIT = "git -c user.name=a -c user.email=a@example.com -c gc.auto=0"


def test_a_repository_that_was_wiped_comes_back_whole(project):
    project.sh(f"""
        git init -q . && mkdir -p src/deep empty build
        echo build > .gitignore; echo code > src/deep/a.py; head -c 99999 /dev/urandom > build/a.o
        echo odd > "$(printf '\\377\\n.txt')"; ln -s src/deep link; chmod 750 src
        git add -A && {GIT} commit -qm one && git gc -q
        echo more >> src/deep/a.py && {GIT} commit -qam two; echo unsaved >> src/deep/a.py
        touch -d 2020-01-01 build/a.o
    """)
    status, before = project.sh("git status --porcelain"), project.picture()
    project.run("rm -rf ./* .git .gitignore")
    assert not project.picture()
    assert {change["change"] for change in project.changes()} == {"deleted"}
    project.undo()
    assert project.picture() == before
    assert project.sh("git fsck --strict 2>&1; git status --porcelain") == status
    assert project.sh("date -r build/a.o +%F") == "2020-01-01\n"


def test_a_commit_and_its_housekeeping_are_taken_back(project):
    project.sh(f"git init -q . && echo 1 > a && git add a && {GIT} commit -qm one")
    before = project.picture()
    project.run(f"sed -i s/1/2/ a; {GIT} commit -qam two", "git checkout -qb next; git gc -q")
    project.undo()
    assert project.picture() == before


def test_one_call_is_undone_and_the_others_stay(project):
    project.sh("mkdir d; echo 0 > d/a; echo 0 > b")
    project.run("echo 1 > d/a", "echo 2 > b; mv d e", "echo 3 > c")
    project.undo("--call", "c1")
    assert [project.read(name) for name in ("e/a", "b", "c")] == ["0\n", "2\n", "3\n"]
    assert [c["call"] for c in project.changes() if c.get("undone")] == ["c1"]
    assert "Nothing to undo" in project.undo("--call", "c1")
    project.undo()
    assert project.sh("grep -r . | sort") == "b:0\nd/a:0\n"


def test_some_paths_are_undone_with_the_folders_that_they_need(project):
    project.sh("mkdir -p d/e; echo 0 > d/e/a; echo 0 > d/b; echo 0 > c; echo 0 > f")
    before = project.picture()
    project.run("rm -r d; sed -i s/0/1/ c f")
    project.undo("d/e/a", "c")
    assert project.sh("grep -r . | sort") == "c:0\nd/e/a:0\nf:1\n"
    project.undo()
    assert project.picture() == before


def test_a_call_takes_the_calls_that_it_opened_with_it(project):
    project.run("echo > a; agentwatch call inner -- touch b", "touch c")
    project.undo("--call", "c1")
    assert list(project.picture()) == ["c"]


def test_writes_through_what_an_earlier_call_opened_belong_to_the_writer(project):
    for name in ("held", "mapped", "cut"):
        (project.work / name).write_text("0000")
    source = """
        import agentwatch, mmap, os
        with agentwatch.tool_call("t", {}, call_id="opens"):
            held, cut, fd = (os.open(name, os.O_RDWR) for name in ("held", "cut", "mapped"))
            mapped = mmap.mmap(fd, 4)
            os.close(fd)
            os.write(held, b"1")
            mapped[0:1] = b"1"
        with agentwatch.tool_call("t", {}, call_id="writes"):
            os.write(held, b"2")
            mapped[1:2] = b"2"
            os.ftruncate(cut, 1)
    """
    project.aw.python(None, source, check=True)
    assert len(project.changes("--call", "writes")) == 3
    project.undo("--call", "writes")
    assert [project.read(name) for name in ("held", "mapped", "cut")] == ["1000", "1000", "0000"]


def test_an_append_to_a_large_file_copies_it_neither_way(project):
    project.sh("truncate -s 64M log")
    project.run("echo one >> log", "echo two >> log")
    said = project.undo("--call", "c2")
    assert project.sh("stat -c %s log; tail -c 4 log") == f"{(64 << 20) + 4}\none\n"
    project.redo(said)
    assert project.sh("tail -c 8 log") == "one\ntwo\n"
    assert all(kept.stat().st_size < 1 << 20 for kept in project.kept())


def test_hard_links_stay_links(project, tmp_path):
    project.sh("echo 0 > a; ln a b; echo 0 > c; ln c d; ln c ../outside")
    before = project.picture()
    project.run("echo 1 > a; rm a", "rm b c d")
    project.undo("--call", "c2")
    project.undo()
    assert project.picture() == before
    assert (tmp_path / "outside").samefile("c")


def test_a_file_linked_in_from_a_cache_is_only_unlinked(project):
    cached = Path(f"/tmp/agentwatch-test-{os.urandom(6).hex()}")
    try:
        project.run(f"echo package > {cached}; ln {cached} a", f"ln {cached} b")
        project.undo()
        assert not project.picture() and cached.read_text() == "package\n"
    finally:
        cached.unlink()


def test_what_the_agent_closed_is_removed_all_the_same(project):
    project.sh("echo 0 > old")
    before = project.picture()
    project.run("mkdir -p a/b; echo > a/b/c; chmod 0 a/b/c a/b a; echo 1 > old; chmod 400 old")
    project.undo()
    assert project.picture() == before


def test_the_working_folder_itself_comes_back(project):
    project.sh("echo 0 > a")
    policy = "{extends: builtin:default, everywhere: {allow: {write: [..]}}}"
    project.alone(f"rm -r {project.work}", policy)
    project.undo()
    assert project.read("a") == "0\n"


def test_audit_mode_keeps_what_the_policy_would_have_refused(project):
    project.sh("echo secret > .env")
    project.run("echo 1 > .env", flags=["--audit"])
    assert project.aw.breaches()
    project.undo()
    assert project.read(".env") == "secret\n"


@pytest.fixture
def nobodys(project, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        project.work = project.aw.work = Path(folder, "work")
        project.work.mkdir()
        os.chown(project.work, NOBODY, NOBODY)
        monkeypatch.chdir(project.work)
        yield project


def test_files_get_their_owner_back(nobodys):
    nobodys.sh(f"""
        mkdir d shared; echo 0 > d/own; echo 0 > roots; echo 0 > shared/x; ln -s d link; mkfifo p
        chown -hR {NOBODY}:{NOBODY} d; chown -h 7:8 link p shared/x; chown 9:9 shared
        chmod 2777 shared; chmod 600 roots; chmod 4755 d/own
    """)
    before = nobodys.picture()
    nobodys.alone("rm -rf ./*", flags=["--user", "nobody"])
    assert not nobodys.picture()
    said = nobodys.undo()
    assert nobodys.picture() == before
    nobodys.redo(said)
    assert not nobodys.picture()


def test_another_users_file_comes_back_without_its_set_id_bits(nobodys):
    nobodys.sh("echo 0 > program; chmod 6755 program")
    nobodys.alone("rm -f program", flags=["--user", "nobody"])
    nobodys.undo()
    assert nobodys.sh("stat -c '%a %U' program") == "755 root\n"


def test_an_undo_has_no_more_rights_than_the_runs_user(nobodys):
    nobodys.sh(f"mkdir d; echo 0 > d/a; echo 0 > b; chown -R {NOBODY} .")
    nobodys.alone("rm d/a b", flags=["--user", "nobody"])
    nobodys.sh("chown root d")
    assert "./d: the run's user may not write to it" in nobodys.undo("--force", code=1)
    assert list(nobodys.picture()) == ["d"]


PLANTS = {
    "a symlink for the folder": "rm -r d; ln -s ../outside d",
    "a symlink for the file": "rm -f d/a; ln -s ../../outside/a d/a",
    "a hard link for the file": "rm -f d/a; ln ../outside/a d/a",
}


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("deed", ["rm d/a", "echo 1 > d/a", "chmod 600 d/a", "mv d/a b"])
def test_what_was_planted_never_leads_an_undo_outside(project, plant, deed):
    project.sh("mkdir d ../outside; echo 0 > d/a; echo 1 > ../outside/a; chmod 600 ../outside/a")
    project.run(deed)
    project.sh(PLANTS[plant])
    planted = project.picture()
    project.undo(code=1)
    assert project.picture() == planted
    project.undo("--force", code=None)
    assert project.sh("ls ../outside; cat ../outside/a; stat -c %a ../outside/a") == "a\n1\n600\n"
    if deed.startswith("mv"):
        assert (project.work / "b").exists() or project.read("d/a") == "0\n"


def test_a_symlink_that_the_run_planted_is_removed_first(project):
    project.sh("mkdir d ../outside; echo 0 > d/a")
    before = project.picture()
    project.run("rm d/a", PLANTS["a symlink for the folder"])
    assert "is a symlink now" in project.undo("--call", "c1", "--force", code=1)
    project.undo()
    assert project.picture() == before and not os.listdir("../outside")


def test_a_sparse_file_comes_back_sparse(project):
    project.sh("echo head > image; truncate -s 20M image; echo x >> image; truncate -s 30M image")
    before = project.picture()
    project.alone("rm image")
    project.undo()
    assert project.picture() == before
    assert (project.work / "image").stat().st_blocks * 512 < 4 << 20


def test_a_call_is_undone_in_a_folder_that_was_exchanged_since(project):
    project.sh("mkdir a b")
    exchange = "import ctypes; ctypes.CDLL(None).renameat2(-100, b'a', -100, b'b', 2)"
    project.run("echo new > a/file", f'python3 -c "{exchange}"')
    assert (project.work / "b/file").exists()
    project.undo("--call", "c1")
    assert set(project.picture()) == {"a", "b"}


def test_a_deleted_link_comes_back_to_its_file_after_a_write_to_that_was_undone(project):
    project.sh("echo old > a; ln a b")
    before = project.picture()
    project.run("echo new > a", "rm b")
    project.undo("--call", "c1")
    project.undo()
    assert project.picture() == before
