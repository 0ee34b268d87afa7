"""Caches are granted where they are, and nothing that a run can leave behind widens the grant."""

import pytest

from tests.support.policies import Bench

DEFAULT, CODING = "extends: builtin:default", "extends: builtin:coding"


@pytest.mark.parametrize("policy", [DEFAULT, CODING])
def test_a_variable_or_a_setting_moves_one(bench: Bench, policy: str) -> None:
    bench.settings["environment"] = {"CARGO_HOME": f"{bench.root}/rust", "GOPATH": "~/a:~/b"}
    bench.write(f"{bench.home}/.npmrc", "cache = ~/npm-cache\n")
    bench.compile(policy)
    caches = [f"{bench.root}/rust/registry/a", "~/b/pkg/mod/a", "~/npm-cache/a", "~/.cache/a/b"]
    others = [f"{bench.root}/rust/bin/cargo", "~/b/bin/a", "~/.m2/settings.xml"]
    assert [path for path in caches + others if bench.allows("write", path)] == caches


@pytest.mark.parametrize("folder", ["~", "/", "~/.config", "~/.local", "~/bin"])
def test_a_variable_makes_no_cache_of_a_wider_folder(bench: Bench, folder: str) -> None:
    bench.settings |= {"environment": {"UV_CACHE_DIR": folder}, "path": f"{bench.home}/bin"}
    bench.compile(DEFAULT)
    files = ("~/.bashrc", "~/.config/autostart/a", "~/.local/bin/ls", "~/bin/ls")
    assert not any(bench.allows("write", file) for file in files)


def test_a_symlink_in_the_cache_folder_counts_only_if_it_leads_to_a_cache(bench: Bench) -> None:
    bench.write(f"{bench.root}/disk/uv/CACHEDIR.TAG")
    bench.write(f"{bench.home}/Documents/diary")
    (bench.home / ".cache").mkdir()
    (bench.home / ".cache/uv").symlink_to(bench.root / "disk/uv")
    for name in ("pip", "go-build", "ms-playwright", "fontconfig"):
        (bench.home / ".cache" / name).symlink_to(bench.home / "Documents")
    bench.settings["environment"] = {"GOCACHE": "~/.cache/go-build"}
    bench.compile(DEFAULT)
    assert bench.allows("write", bench.root / "disk/uv/a")
    assert not bench.allows("write", "~/Documents/diary")


def test_undo_keeps_nothing_of_caches_and_private_folders(bench: Bench) -> None:
    bench.settings |= {"home": "/home/ada", "environment": {"TMUX_TMPDIR": "/home/ada/sockets"}}
    undo = bench.compile(DEFAULT).bound.undo
    tmux = f"sockets/tmux-{bench.machine().uid}/default"
    skipped = [".cargo/registry/a", ".m2/repository/a", "go/pkg/mod/a", tmux]
    names = [*skipped, ".cargo/config.toml", "go/src/a"]
    assert [name for name in names if undo.skips(f"/home/ada/{name}".encode())] == skipped


def test_what_the_first_release_granted_is_still_granted(bench: Bench) -> None:
    for folder in (".cache/uv", ".npm", ".pyenv", ".nvm/versions", ".local/share/pipx/venvs"):
        (bench.home / folder).mkdir(parents=True)
    writes = ["~/.cache/pip/a", "~/.cache/uv/a", "~/.npm/a", "/dev/shm/a", "/dev/ptmx", "a"]
    bench.compile(DEFAULT)
    assert [path for path in writes if not bench.allows("write", path)] == []
    bench.compile(CODING)
    reads = ["~/.gitconfig", "~/.gitignore_global", "~/.config/git/config", "~/.config/git/ignore"]
    reads += ["~/.pip/pip.conf", "~/.config/uv/uv.toml", "~/.npmrc", "~/.local/lib/a", "/etc/npmrc"]
    programs = ["~/.cache/uv/a", "~/.npm/a", "~/.pyenv/a", "~/.nvm/versions/a", "./a"]
    programs += ["~/.local/share/pipx/venvs/a"]
    for op, paths in (("write", writes), ("read", reads), ("exec", programs)):
        assert [path for path in paths if not bench.allows(op, path)] == []
