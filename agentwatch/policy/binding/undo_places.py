"""The policy's `undo` on one machine: which folders are scratch, and which are the work."""

import os
from collections.abc import Iterable, Iterator

from agentwatch.core.layout import RUN_ROOT
from agentwatch.core.paths import absolute, ancestors, beneath
from agentwatch.policy.binding.disk import Disk, head
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.binding.places import Places
from agentwatch.policy.binding.tools import caches, coding_agents
from agentwatch.policy.binding.tools.home import UserHome
from agentwatch.policy.language.models import Undo
from agentwatch.policy.matching import patterns
from agentwatch.policy.undo_rules import KEEP_FOR, MAX_SIZE, UndoRules

_SYSTEM = ("/tmp", "/var/tmp", "/dev", "/proc", "/sys", "/var/cache/fontconfig", "/var/cache/man")


def bind_undo(
    undo: Undo | bool | None,
    machine: Machine,
    places: Places,
    private: Iterable[str],
    bases: tuple[str, ...],
) -> UndoRules | None:
    """What a run writes in its `private` folders ends with it, and is not the machine's to undo."""
    if undo is False:
        return None
    undo = undo if isinstance(undo, Undo) else Undo()
    disk = places.disk
    home = disk.resolve(machine.home)
    work = tuple(dict.fromkeys(_work(disk)))
    projects = [folder for folder in work if folder not in (home, "/")]
    found = dict.fromkeys((*_scratch(machine, disk, home), *_of_tools(places)))
    scratch = [folder for folder in found if not any(beneath(folder, p) for p in projects)]
    scratch += map(disk.resolve, coding_agents.state(UserHome(machine, disk), bases))
    # Claude Code writes it under other names first.
    login = [patterns.join(home, ".claude.json*")] if "builtin:claude-code" in bases else []
    skipped = (pattern for text in undo.skip for pattern in _own(text, undo.where, places))
    return UndoRules(
        undo.max_size or MAX_SIZE,
        undo.keep_for or KEEP_FOR,
        (*skipped, *login),
        (*scratch, *private, RUN_ROOT),
        work,
    )


def _scratch(machine: Machine, disk: Disk, home: str) -> Iterator[str]:
    yield from map(disk.resolve, _SYSTEM)
    yield from map(disk.resolve, caches.folders(UserHome(machine, disk)))
    for name in ("TMPDIR", "XDG_CACHE_HOME"):
        value = machine.environment.get(name, "")
        if value.startswith("/") and not beneath(home, folder := disk.resolve(value)):
            yield folder


def _of_tools(places: Places) -> Iterator[str]:
    """Package caches and their locks, but not the folders on the way to them."""
    for found in places.of_variable("tool_caches"):
        if found.rest == "*/**":
            yield places.disk.resolve(found.path)
        elif not found.folder and "*" not in found.rest:
            folder, name = os.path.split(absolute(found.rest or ".", found.path))
            yield os.path.join(places.disk.resolve(folder), name)


def _work(disk: Disk) -> Iterator[str]:
    """The working folder, its repository, and the git folders of a worktree or submodule."""
    yield disk.cwd
    for folder in (disk.cwd, *ancestors(disk.cwd)):
        git = absolute(".git", folder)
        if (link := head(git).strip()).startswith("gitdir: "):
            git = os.path.join(folder, link.removeprefix("gitdir: "))
        if os.path.isfile(git + "/HEAD"):
            common = os.path.join(git, head(git + "/commondir").strip())
            yield from map(disk.resolve, (folder, git, common))
            return


def _own(text: str, where: str, places: Places) -> list[str]:
    if text.startswith(("/", "~", "$", "**/")):
        return [each for place in places.of(text, where, narrowing=True) for each in place.patterns]
    # A symlink in the working folder is not followed: `build -> src` must not skip the source.
    start, rest = patterns.split(text)
    return [patterns.join(absolute(start, places.disk.cwd), rest.rstrip("/"))]
