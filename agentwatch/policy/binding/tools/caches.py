"""What tools write in the home folder and can fetch or build again.

A cache's own name, and each missing folder above it, is granted only as a folder. A symlink in its
place would lead a tool outside the run, and the next run's grant, wherever the agent chose.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import takewhile

from agentwatch.core.paths import ancestors, beneath
from agentwatch.policy.binding.disk import entries
from agentwatch.policy.binding.found import Found, as_folder
from agentwatch.policy.binding.tools.home import UserHome

_PACKAGES = (
    # Python
    *("$PIP_CACHE_DIR", "$UV_CACHE_DIR", "$POETRY_CACHE_DIR", "$PRE_COMMIT_HOME", "$HF_HOME"),
    *("state/pipx", "data/virtualenv"),
    # Node
    *("~/.npm", "$npm_config_cache", "$NPM_CONFIG_CACHE", "$YARN_CACHE_FOLDER", "$COREPACK_HOME"),
    *("~/.yarn/berry", "data/pnpm/store", "$PNPM_HOME/store", "~/.pnpm-store", "state/pnpm"),
    *("~/.bun/install/cache", "$DENO_DIR", "$NODE_COMPILE_CACHE"),
    # Rust, Go and C
    *("cargo/registry", "cargo/git", "$CARGO_TARGET_DIR", "$SCCACHE_DIR"),
    *("$CCACHE_DIR", "~/.ccache"),
    *("go/pkg", "$GOMODCACHE", "$GOCACHE", "config/go/telemetry"),
    # Java
    *("maven/repository", "maven/wrapper", "gradle/caches", "gradle/wrapper", "gradle/native"),
    *("gradle/daemon", "gradle/workers", "gradle/notifications", "gradle/jdks", "gradle/.tmp"),
    "~/.java/fonts",
)
# How a tool's settings move its cache, and the files that hold them.
_MOVED_BY_SETTINGS = (
    (r"^\s*cache\s*=(.+)", "~/.npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig"),
    (r"^\s*cache[-_]dir\s*[=:](.+)", "config/pip/pip.conf", "~/.pip/pip.conf", "config/uv/uv.toml"),
    (r"^GO(?:MOD)?CACHE=(.+)", "config/go/env"),
    (r"<localRepository>([~$/](?!path/to/)[^<]+)<", "maven/settings.xml"),
)
_LOCKS = (
    *("cargo/.package-cache", "cargo/.package-cache-mutate"),
    *("cargo/.global-cache", "cargo/.global-cache-journal"),
)
_UV_LOCK = (".lock", ".tmp*", ".gitignore")  # uvx makes them beside the installed tools
# Tools make these unasked. What they hold can name code to run.
_MADE_EMPTY = ("config/matplotlib", "$MPLCONFIGDIR")
_UV_TOOLS = ("data/uv/tools", "$UV_TOOL_DIR")
# Caches that people link to a larger disk, and names by which to know each.
_LINKED = {
    "pip": {"http", "http-v2", "wheels", "selfcheck"},
    "uv": {"CACHEDIR.TAG"},
    "huggingface": {"hub"},
}


def of_user(home: UserHome) -> Iterator[Found]:
    """The cache folder that is in use."""
    return trees(home, home.places("cache")[-1:])


def folders(home: UserHome) -> list[str]:
    """Every cache, present or not."""
    moved = [
        path for pattern, *files in _MOVED_BY_SETTINGS for path in home.setting(pattern, *files)
    ]
    caches = [path for path in (*home.places(*_PACKAGES), *moved) if not may_be_planted(home, path)]
    return _fit(home, (*home.places("cache"), *caches, *_linked(home)))


def of_tools(home: UserHome) -> Iterator[Found]:
    yield from trees(home, folders(home))
    yield from (Found(path, "", tight=True, held=True) for path in _unlinked(home, _LOCKS))
    yield from of_uv_tools(home)
    for folder in home.places("data/pnpm", "$PNPM_HOME"):  # it tries a hard link there
        yield Found(folder, "_tmp_*", tight=True, held=True, folder=True)
        yield Found(folder, "_tmp_*/*", tight=True, held=True)
    yield from _made_empty(home, _MADE_EMPTY)


def of_uv_tools(home: UserHome) -> Iterator[Found]:
    for folder in home.places(*_UV_TOOLS):
        yield from (Found(folder, name, tight=True, held=True) for name in _UV_LOCK)
    yield from _made_empty(home, _UV_TOOLS)


def of_launchers(home: UserHome) -> Iterator[Found]:
    """Only the caches into which uvx and npx install."""
    fit = set(map(home.disk.resolve, folders(home)))
    usual = home.places("cache")[-1] + "/uv"
    moved = [path for each in _MOVED_BY_SETTINGS[:2] for path in home.setting(*each)]
    named = home.places("~/.npm", "$npm_config_cache", "$NPM_CONFIG_CACHE", "$UV_CACHE_DIR")
    paths = [path for path in map(home.disk.resolve, (usual, *named, *moved)) if path in fit]
    return trees(home, paths if may_be_planted(home, usual) else [usual, *paths])


def _made_empty(home: UserHome, texts: Iterable[str]) -> Iterator[Found]:
    for folder in _unlinked(home, texts):
        if not os.path.exists(folder):
            yield from _folders_to(folder)


def trees(home: UserHome, paths: Iterable[str]) -> Iterator[Found]:
    for path in _fit(home, dict.fromkeys(paths)):
        yield Found(path, "*/**", tight=True)
        yield from _folders_to(home.disk.resolve(path))


def _folders_to(path: str) -> Iterator[Found]:
    missing = takewhile(lambda folder: not os.path.lexists(folder), ancestors(path))
    return map(as_folder, (path, *missing))


def _fit(home: UserHome, paths: Iterable[str]) -> list[str]:
    """A variable that names the home folder, or one on PATH, makes no cache of it."""
    resolve = home.disk.resolve
    others = set(map(resolve, (*home.places("config", "data"), *home.disk.search)))
    return [
        path
        for path in paths
        if not home.is_wide(path)
        and (real := resolve(path)) not in others
        and not beneath(home.real + "/.local/bin", real)
        and (os.path.isdir(real) or not os.path.exists(real))
    ]


def may_be_planted(home: UserHome, path: str) -> bool:
    """Whether the way to it has a symlink that an earlier run could have made."""
    resolve = home.disk.resolve
    open_to_runs = [*map(resolve, home.places("cache")), home.disk.cwd, *home.temporary]
    for link in filter(os.path.islink, (path, *ancestors(path))):
        folder = resolve(os.path.dirname(link))
        for each in open_to_runs:
            # A home folder that lies in /tmp is not the run's to change.
            if beneath(folder, each) and not (
                beneath(home.real, each) and beneath(folder, home.real)
            ):
                return True
    return False


def _unlinked(home: UserHome, texts: Iterable[str]) -> Iterator[str]:
    return (path for path in home.places(*texts) if not os.path.islink(path))


def _linked(home: UserHome) -> Iterator[str]:
    """A run can make such a link too, so it counts only if it leads to a cache of that kind."""
    for name, signs in _LINKED.items():
        for link in filter(os.path.islink, home.places(f"cache/{name}")):
            real = home.disk.resolve(link)
            held = {entry.name for entry in entries(real)}
            settings = "/." in real or beneath(real, "/etc")
            if held & signs or (not held and name in os.path.basename(real) and not settings):
                yield real
