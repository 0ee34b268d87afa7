"""builtin:mcp opens what uvx and npx need, and no more."""

import subprocess

from tests.support.policies import Bench

MCP = "{extends: builtin:mcp, tools: {t: {}}}"


def test_only_their_own_caches_and_only_outside_calls(bench: Bench) -> None:
    bench.settings["environment"] = {"UV_CACHE_DIR": "~/moved", "npm_config_cache": "~"}
    bench.compile(MCP)
    caches = ["~/.cache/uv/a", "~/.npm/a", "~/moved/a"]
    others = ["~/.cache/pip/a", "~/.bashrc", "~/.local/share/uv/tools/a", "a"]
    assert [path for path in caches + others if bench.allows("write", path)] == caches
    assert [path for path in caches + others[:2] if bench.allows("read", path, tool="t")] == caches
    assert not any(bench.allows("write", path, tool="t") for path in caches)


def test_a_symlink_in_a_caches_place_counts_only_if_it_leads_to_a_cache(bench: Bench) -> None:
    bench.write(f"{bench.home}/Documents/diary")
    (bench.home / ".cache").mkdir()
    (bench.home / ".cache/uv").symlink_to(bench.home / "Documents")
    bench.compile(MCP)
    assert not bench.allows("read", "~/Documents/diary")
    bench.write(f"{bench.home}/Documents/CACHEDIR.TAG")
    bench.compile(MCP)
    assert bench.allows("write", "~/Documents/diary")


def test_gits_settings_but_not_the_repository(bench: Bench) -> None:
    subprocess.run(["git", "init", "-q", bench.work], check=True)
    bench.write(f"{bench.home}/.gitconfig", "[include]\npath = identity\n")
    for name in (f"{bench.home}/identity", "config", ".git/index"):
        bench.write(name)
    bench.compile(MCP)
    settings = ["~/.gitconfig", "~/identity", ".git/config", ".git/HEAD"]
    paths = [*settings, "config", ".git/index"]
    assert [path for path in paths if bench.allows("read", path)] == settings
