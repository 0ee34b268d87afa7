"""What tools keep under a fixed name in the temporary folder, and use again in the next run."""

import contextlib
import os
import time
from collections.abc import Iterator

from agentwatch.core.paths import beneath
from agentwatch.policy.binding.disk import entries
from agentwatch.policy.binding.found import Found
from agentwatch.policy.binding.tools.home import UserHome
from agentwatch.policy.matching import patterns

_CACHES = (
    *("node-compile-cache", "v8-compile-cache-{uid}", "jest_{uid36}", "tsx-{uid}", "metro-cache"),
    *("playwright-transform-cache-{uid}", "torchinductor_{user}", "data-gym-cache"),
    "pnpm-store-operation-locks-{uid}",
)
_LOCKS = ("uv-*.lock",)
_PYTEST_LOCK_LIFE = 3 * 86400  # seconds after which pytest takes a session for dead


def reused(home: UserHome) -> Iterator[Found]:
    """As patterns beneath the temporary folder, so that no planted symlink is followed."""
    uid, user, top = home.machine.uid, _user_name(home), temporary(home)
    for name in _CACHES:
        yield from named(home, name.format(uid=uid, uid36=_base36(uid), user=user))
    yield from _of_pytest(home, top, f"pytest-of-{user}")
    yield from (Found(top, name, tight=True, held=True) for name in _LOCKS)


def named(home: UserHome, name: str) -> Iterator[Found]:
    top, name = temporary(home), patterns.escape(name)
    yield Found(top, name, tight=True, held=True, folder=True)
    yield Found(top, name + "/*/**", tight=True, held=True)


def private(home: UserHome) -> Iterator[Found]:
    """Folders of servers and processes outside the run.

    A multiplexer's server would start any command there. A JVM deletes the file of each process
    that it cannot see.
    """
    sockets = next(iter(home.named("TMUX_TMPDIR")), "/tmp")
    folders = [f"{sockets}/tmux-{home.machine.uid}"]
    if account := home.account:
        folders.append(f"/tmp/hsperfdata_{account.pw_name}")
        if home.disk.which("screen"):
            folders += home.named("SCREENDIR") or [f"/run/screen/S-{account.pw_name}"]
    if home.disk.which("ipython"):  # it insists on a profile, and that holds start-up files
        folders += (folder for folder in home.places("~/.ipython") if not entries(folder))
    return own_copies(home, folders)


def own_copies(home: UserHome, folders: list[str]) -> Iterator[Found]:
    for folder in folders:
        above, name = os.path.split(folder)
        folder = os.path.join(home.disk.resolve(above), name)
        if home.owns(folder) and not home.is_wide(folder):
            yield Found(folder, private=True)


def _of_pytest(home: UserHome, top: str, name: str) -> Iterator[Found]:
    """pytest numbers its sessions there, and removes old ones. Those in use are not the run's."""
    if os.path.lexists(f"{top}/{name}") and not _is_own_and_open(home, f"{top}/{name}"):
        return
    used = home.disk.cwd, home.real, home.machine.state_dir
    sessions = [entry.path for entry in entries(f"{top}/{name}") if not entry.is_symlink()]
    kept = tuple(
        patterns.join(session, "**")
        for session in sessions
        if _is_locked(session) or any(beneath(path, session) for path in used)
    )
    name = patterns.escape(name)
    yield Found(top, name, tight=True, held=True, folder=True)
    for kind in ("pytest-*", "garbage-*"):
        yield Found(top, f"{name}/{kind}/**", tight=True, held=True, excepts=kept)


def _is_own_and_open(home: UserHome, folder: str) -> bool:
    return home.owns(folder) and os.access(folder, os.R_OK | os.X_OK, effective_ids=True)


def _is_locked(session: str) -> bool:
    with contextlib.suppress(OSError):
        return time.time() - os.lstat(session + "/.lock").st_mtime < _PYTEST_LOCK_LIFE
    return False


def temporary(home: UserHome) -> str:
    given = [
        folder
        for folder in map(home.disk.resolve, home.named("TMPDIR"))
        if folder in home.temporary
    ]
    return given[0] if given else home.temporary[0]


def _user_name(home: UserHome) -> str:
    """As Python's `getpass.getuser` has it."""
    given = home.machine.environment
    name = given.get("LOGNAME") or given.get("USER") or (home.account and home.account.pw_name)
    return name if name and "/" not in name else "unknown"


def _base36(number: int) -> str:
    rest, digit = divmod(number, 36)
    return (_base36(rest) if rest else "") + "0123456789abcdefghijklmnopqrstuvwxyz"[digit]
