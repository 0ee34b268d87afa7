"""Under `builtin:git-hooks`, git works, and nothing that it would run later can change."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentwatch.sandbox.warden.holds import git_settings

POLICY = "version: 1\nextends: [builtin:default, builtin:git-hooks]"
IDENTITY = {
    f"GIT_{who}_{key}": "a@b" for who in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")
}
WORKS = """
    git init -qb main; git commit -q --allow-empty -m First
    git init -q --bare remote.git; git remote add origin "$PWD/remote.git"; git push -qu origin main
    git config user.name 'A "quoted" name'; git config alias.co checkout; git config pager.log false
    git branch config; git branch -m config hooks; git branch -q -d hooks
    git clone -qb main remote.git clone; mv clone moved; cp -r moved copy; rm -rf moved
    git worktree add -q tree; git -C tree push -qu origin tree
    git -c protocol.file.allow=always submodule -q add -b main "$PWD/remote.git" module
    git sparse-checkout set docs; git gc -q
    mkdir -p app; echo x > app/config; mv app/config app/config.worktree; mv app other
"""
BAD = r"printf '[core]\n\tpager = x\n'"
REFUSED = {
    "git config core.hooksPath x": "config#core.hookspath",
    "git config core.fsmonitor x": "config#core.fsmonitor",
    "git config alias.st '!x'": "config#alias.st",
    "git config filter.a/b.clean x": "config#filter.a_b.clean",
    "git config include.path x": "config#include.path",
    "git config credential.https://a.helper x": "config#credential.https___a.helper",
    f"{BAD} >> .git/config": "config#unread",
    f"{BAD} > a && mv a .git/config": "config#core.pager",
    "exec 3> a && mv a .git/config": "config#unread",
    "touch a && ln a b && mv a .git/config": "config#unread",
    "rm .git/config && mkfifo .git/config": "config#unread",
    "ln .git/config a": "config#unread",
    "touch a && ln -sf ../a .git/config": "config#unread",
    f"rm -r .git && mkdir a && {BAD} > a/config && mv a .git": "config#core.pager",
    "echo x > .git/hooks/pre-commit": "hooks/pre-commit",
    "mkdir a && touch a/pre-commit && rm -r .git/hooks && mv a .git/hooks": "",
    "rm -r .git/hooks && ln -s ../a .git/hooks": "hooks",
    "echo ../a > .git/commondir": "commondir",
    "rm -r .git && echo 'gitdir: a' > .git": ".git",
}


def git(folder, text):
    subprocess.run(
        ["sh", "-ec", text], cwd=folder, check=True, env={"PATH": "/usr/bin:/bin", **IDENTITY}
    )


@pytest.mark.kernel
def test_ordinary_work_with_git_goes_through(aw, work):
    env = IDENTITY | {"HOME": str(work.parent)}
    done = aw.run(POLICY, "sh", "-exc", WORKS, env=env)
    assert done.returncode == 0 and not aw.breaches(), done.stderr
    assert 'branch "tree"' in (work / ".git/config").read_text()

    git(work, "git config core.editor vi")
    done = aw.run(POLICY, "git", "remote", "add", "second", "x", cwd=work / "tree", env=env)
    assert done.returncode == 0 and not aw.breaches(), done.stderr
    assert aw.run(
        POLICY, "git", "config", "core.editor", "x", cwd=work / "tree", env=env
    ).returncode


@pytest.mark.kernel
@pytest.mark.parametrize(("command", "name"), REFUSED.items())
def test_what_would_run_later_is_refused(aw, tmp_path, work, command, name):
    git(tmp_path, f"git init -q work; git init -q alone; cd alone; {command}")
    assert aw.run(POLICY, "sh", "-ec", command).returncode
    breach = aw.breaches()[0]
    assert breach["prevented"] and breach["rule"].startswith("builtin:git-hooks:")
    assert breach["path"].endswith(name)


@pytest.mark.kernel
def test_a_settings_file_that_is_made_anew_stays_empty(aw, work):
    git(work, "git init -q")
    assert aw.run(POLICY, "sh", "-ec", f"rm .git/config; {BAD} > .git/config").returncode
    assert (work / ".git/config").read_text() == ""


@pytest.mark.kernel
def test_hooks_that_lie_elsewhere_are_covered_and_a_key_can_be_lifted(aw, work):
    git(
        work,
        "git init -q; mkdir own; git config core.hooksPath own",
    )
    (work / ".git/hooks/pre-push").symlink_to("../../check")
    lifted = POLICY + "\neverywhere: {lift: {write: ['./.git/config#core.editor']}}"
    aw.run(lifted, "sh", "-c", "echo > own/pre-commit; echo > check; git config core.editor vi")
    assert [each["path"] for each in aw.breaches()] == [f"{work}/own/pre-commit", f"{work}/check"]
    assert "editor = vi" in (work / ".git/config").read_text()


PIECES = [
    "[a]",
    '[b "c\\"]"]',
    "[A.b]",
    "k",
    "K-2",
    "=",
    " ",
    "\t",
    "\n",
    "\r\n",
    '"',
    "\\",
    "#",
    ";",
    "v",
]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "\nk = v", "\\\n", "\r"]), max_size=10))
def test_no_key_that_git_reads_is_missed(pieces):
    text = "[s]\n" + "".join(pieces)
    try:
        ours = [key for key, _ in git_settings.entries(text)]
    except ValueError:
        return  # the change is refused
    ask = ["git", "config", "--file", "-", "--list", "--name-only", "-z"]
    theirs = subprocess.run(ask, input=text.encode(), capture_output=True)
    assert theirs.returncode or theirs.stdout.decode().split("\0")[:-1] == ours
