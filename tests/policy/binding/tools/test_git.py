"""What a run writes in its working folder cannot point the next run's grants elsewhere."""

import subprocess
from pathlib import Path

import pytest

from tests.support.policies import Bench

CODING = "extends: builtin:coding"


def repository(folder: Path) -> Path:
    subprocess.run(["git", "init", "-q", folder], check=True)
    return folder / ".git"


@pytest.mark.parametrize("how", ["file", "symlink", "commondir"])
def test_another_repository_cannot_be_claimed(bench: Bench, how: str) -> None:
    other = repository(bench.home / "other")
    if how == "file":
        bench.write(".git", f"gitdir: {other}\n")
    elif how == "symlink":
        (bench.work / ".git").symlink_to(other)
    else:
        bench.write(".git/commondir", f"{other}\n")
        bench.write(".git/gitdir", f"{bench.work}/.git\n")
    bench.compile(CODING)
    assert not bench.allows("write", other / "refs/heads/main")
    assert not bench.allows("read", other / "HEAD")


def test_only_the_users_own_settings_may_name_any_file(bench: Bench) -> None:
    repository(bench.work)
    bench.write(".git/config", "[core]\nexcludesFile = ~/diary\n[include]\npath = ~/letters\n")
    bench.write(f"{bench.home}/.gitconfig", '[commit]\ntemplate = "~/my message"  # a comment\n')
    bench.compile(CODING)
    files = ("~/diary", "~/letters", "~/my message")
    assert [file for file in files if bench.allows("read", file)] == ["~/my message"]


def test_a_repository_of_dotfiles_is_not_the_projects(bench: Bench) -> None:
    dotfiles = repository(bench.home)
    bench.work = bench.home / "project"
    bench.compile(CODING)
    assert not bench.allows("write", dotfiles / "index")
    assert not bench.allows("read", "~/diary")
