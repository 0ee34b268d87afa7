"""Chromium and its relatives: where they are, and what they keep outside a given profile."""

import os
from collections.abc import Iterator

from agentwatch.policy.binding.disk import shebang
from agentwatch.policy.binding.found import Found, as_folder
from agentwatch.policy.binding.tools import caches, scratch
from agentwatch.policy.binding.tools.home import UserHome

_DOWNLOADED = ("cache/ms-playwright", "$PLAYWRIGHT_BROWSERS_PATH", "cache/puppeteer")
# By the name of its folder in ~/.config: where each is installed.
_PRODUCTS = {
    "chromium": ("/usr/lib/chromium", "/usr/lib64/chromium-browser", *_DOWNLOADED),
    "google-chrome": ("/opt/google/chrome",),
    "google-chrome-for-testing": _DOWNLOADED,
}
_LAUNCHERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_HELPERS = (
    *("basename", "cat", "cut", "dirname", "expr", "findmnt", "grep", "ls", "readlink", "tr"),
    "uname",
)
_SHARED = ("cache/fontconfig", "cache/mesa_shader_cache", "cache/dconf", "$XDG_RUNTIME_DIR/dconf")
_CERTIFICATES = ("~/.pki/nssdb", "data/pki/nssdb")  # of older and of newer releases


def installed(home: UserHome) -> Iterator[Found]:
    for name in _PRODUCTS:
        yield from map(Found, _folders(home, name))


def helpers(home: UserHome) -> Iterator[Found]:
    """The scripts that start a browser, and what they run."""
    scripts = [path for name in _LAUNCHERS if shebang(path := "/usr/bin/" + name)]
    for script in scripts:
        yield Found(script, "")
        yield Found(shebang(script)[0], "", ((script, "**"),))
    for name in _HELPERS if scripts else ():
        if os.path.isfile(program := "/usr/bin/" + name):
            yield Found(program, "")


def state(home: UserHome) -> Iterator[Found]:
    """Throw-away profiles, and caches."""
    for name in _present(home):
        own = f"config/{name}-headless", f"cache/{name}", f"cache/{name}-headless"
        places = home.places(*own, *_SHARED)
        yield from caches.trees(home, (p for p in places if not caches.may_be_planted(home, p)))
        for folder in filter(lambda each: each.startswith("/usr/"), _folders(home, name)):
            if not os.path.lexists(folder + "/extensions"):
                yield as_folder(folder + "/extensions")


def private(home: UserHome) -> Iterator[Found]:
    """A browser opens these whatever profile it is given. The user's own hold secrets."""
    if not (present := _present(home)):
        return
    reports = [home.places(f"config/{name}/Crash Reports")[-1] for name in present]
    stores = home.places(*_CERTIFICATES)
    yield from scratch.own_copies(home, reports + ([*filter(os.path.isdir, stores)] or stores[:1]))


def _present(home: UserHome) -> list[str]:
    return [name for name in _PRODUCTS if _folders(home, name)]


def _folders(home: UserHome, product: str) -> list[str]:
    """A run can make a symlink in the cache folder, so none is followed there."""
    return [
        folder
        for folder in home.places(*_PRODUCTS[product])
        if os.path.isdir(folder)
        and not home.is_wide(folder)
        and not caches.may_be_planted(home, folder)
    ]
