"""The repository that the working folder belongs to, and the files that git's settings name.

An agent can write a `.git` file or a repository's settings in its working folder. So each thing
that those point to has to bear out what is said of it before the next run is granted it.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from agentwatch.core.paths import absolute, ancestors, beneath
from agentwatch.policy.binding.disk import entries, head
from agentwatch.policy.binding.found import Found, as_folder
from agentwatch.policy.binding.tools.home import MAX_SETTINGS, UserHome
from agentwatch.policy.matching import patterns

KEYS = "config#*"

_MAX_INCLUDES = 64
_SETTINGS = (
    "/etc/gitconfig",
    "~/.gitconfig",
    "config/git/config",
    "$GIT_CONFIG_GLOBAL",
    "$GIT_CONFIG_SYSTEM",
)
_INCLUDES = ("include.path", "includeif.path")
_FILES = (
    *("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template"),
    *("init.templatedir", "mailmap.file", "blame.ignorerevsfile", "diff.orderfile"),
    *("gpg.allowedsignersfile", "gpg.revocationfile", "http.sslcainfo", "http.sslcapath"),
)
# Through these a git outside the run would start a program.
_RUN_LATER = ("hooks/**", "config", "config.worktree", "commondir")
_LINE = re.compile(r'^\s*(?:\[\s*([\w-]+)(?:[^\]"]|"(?:[^"\\]|\\.)*")*\]\s*)?(?:([\w-]+)\s*=(.*))?')
_VALUE = re.compile(r'(?:[^"#;]|"[^"]*")*')


class GitFolders(NamedTuple):
    top: str  # of the work tree
    own: str
    common: str  # the same as `own`, but in a linked worktree


class GitLayout:
    def __init__(self, home: UserHome) -> None:
        self._home, self._disk = home, home.disk

    def writable(self) -> Iterator[Found]:
        """The git folder, apart from what names programs to run."""
        if not (found := self._folders):
            return
        common, linked = found.common, entries(found.common + "/worktrees")
        guarded = [patterns.join(common, name) for name in _RUN_LATER]
        for worktree in linked:
            guarded += (patterns.join(worktree.path, name) for name in _RUN_LATER)
        for modules in ("modules", "worktrees/*/modules"):
            guarded += (patterns.join(common, f"{modules}/**/{name}") for name in _RUN_LATER)
        named = (path for path in self._named if beneath(path, common))
        guarded += (patterns.join(path, "**") for path in named)
        yield as_folder(common)  # git tries to remove each folder above one that it has emptied
        yield Found(common, "*/**", tight=True, excepts=tuple(dict.fromkeys(guarded)))

    def settings(self) -> Iterator[Found]:
        """Its files of settings, which only a warden can write, as it looks at each change."""
        if found := self._folders:
            yield Found(found.common, "config", tight=True, held=True)
            yield Found(found.own, "config.worktree", tight=True, held=True)

    def keys(self) -> Iterator[Found]:
        """The names that stand for the keys that run code; see the warden's `git_settings`."""
        found = self._folders
        for folder in (found.common, found.own) if found else (absolute(".git", self._disk.cwd),):
            yield Found(folder, KEYS)

    def hooks(self) -> Iterator[Found]:
        """The repository's, wherever its settings or symlinks have put them."""
        yield Found(absolute(".git", self._disk.cwd), "", files=True)  # it would name another
        if not (found := self._folders):
            return
        folders = [found.common + "/hooks"]
        for file in (*self._home.places(*_SETTINGS), found.common + "/config"):
            for key, value in _settings(file):
                path = self._home.path(value, found.top)
                if key == "core.hookspath" and not beneath(self._disk.cwd, path):
                    folders += [path] if value != os.devnull else []
                elif key in _INCLUDES and value:
                    yield Found(self._home.path(value, os.path.dirname(file)), "")
        for folder in folders:
            if folder.endswith("/.husky/_"):  # each `npm install` writes that anew
                folder = os.path.dirname(folder)
                yield Found(folder, "*-*")
                continue
            samples = patterns.join(self._disk.resolve(folder), "*.sample")
            yield Found(folder, "*/**", excepts=(samples,))
            yield from (Found(each.path, "") for each in entries(folder) if each.is_symlink())

    def readable(self) -> Iterator[Found]:
        yield from map(Found, self._named)
        if found := self._folders:
            yield from map(Found, (*found, *self._alternates(found.common + "/objects")))

    @cached_property
    def _folders(self) -> GitFolders | None:
        cwd, home = self._disk.cwd, self._home
        for given in map(self._disk.resolve, home.named("GIT_DIR")):
            top = next(map(self._disk.resolve, home.named("GIT_WORK_TREE")), cwd)
            own = not home.is_wide(top) and _is_repository(self._common(given))
            return GitFolders(top, given, self._common(given)) if own else None
        for top in (cwd, *ancestors(cwd)):
            # Whoever writes to a repository of dotfiles writes to the shell's start-up files.
            if home.is_wide(top):
                break
            if found := self._at(top):
                return found
        return None

    def _at(self, top: str) -> GitFolders | None:
        marker = absolute(".git", top)
        link = head(marker).strip()
        own = self._disk.resolve(
            os.path.join(top, link.removeprefix("gitdir: ")) if link else marker
        )
        common = self._common(own)
        if not _is_repository(common):
            return None
        return (
            GitFolders(top, own, common)
            if own == marker == common or self._belongs(top, own, common)
            else None
        )

    def _common(self, own: str) -> str:
        return self._disk.resolve(os.path.join(own, head(own + "/commondir").strip()))

    def _belongs(self, top: str, own: str, common: str) -> bool:
        """Whether a git folder elsewhere is this work tree's."""
        resolve = self._disk.resolve
        if own != common:
            back = resolve(os.path.join(own, head(own + "/gitdir").strip()))
            return os.path.dirname(own) == common + "/worktrees" and back == top + "/.git"
        settings = dict(_settings(own + "/config"))
        if "core.worktree" in settings:
            return resolve(os.path.join(own, settings["core.worktree"])) == top
        # `--separate-git-dir` leaves no way back, but also no sign of another work tree.
        return os.path.basename(own) != ".git" and settings.get("core.bare") != "true"

    def _alternates(self, objects: str) -> Iterator[str]:
        for line in head(objects + "/info/alternates").splitlines():
            folder = self._disk.resolve(os.path.join(objects, line))
            if folder.endswith("/objects") and _is_repository(os.path.dirname(folder)):
                yield os.path.dirname(folder)

    @cached_property
    def _named(self) -> list[str]:
        """The files of settings, and those that they name."""
        pending = [(file, True) for file in self._home.places(*_SETTINGS)]
        if found := self._folders:
            pending += [(found.common + "/config", False), (found.own + "/config.worktree", False)]
        named = [file for file, _ in pending] + self._home.places(
            "$GIT_TEMPLATE_DIR", "$GIT_SSL_CAINFO"
        )
        for file, trusted in pending:
            for key, value in _settings(file):
                public_key = key == "user.signingkey" and value.endswith(".pub")
                if not value or not (key in _INCLUDES or key in _FILES or public_key):
                    continue
                start = os.path.dirname(file) if key in _INCLUDES else found and found.top
                path = self._home.path(value, start)
                if path in named or self._home.is_wide(path):
                    continue
                real = self._disk.resolve(path)
                if trusted or (public_key and real.endswith(".pub")) or _is_gits(real, found):
                    named.append(path)
                    if key in _INCLUDES and len(pending) < _MAX_INCLUDES:
                        pending.append((path, trusted and not beneath(real, self._disk.cwd)))
        return [path for path in named if not beneath(path, self._disk.cwd)]


def _is_repository(folder: str) -> bool:
    return os.path.isfile(folder + "/HEAD") and all(
        os.path.isdir(f"{folder}/{name}") for name in ("objects", "refs")
    )


def _is_gits(path: str, found: GitFolders | None) -> bool:
    """For a path in a repository's own settings: it lies there, or is named as git's files are."""
    if found and any(beneath(path, folder) for folder in found):
        return True
    return bool(
        re.search(r"git(config|ignore|attributes|message|-?hooks)[^/]*$|/git/(?!cred)[^/]+$", path)
    )


def _settings(file: str) -> Iterator[tuple[str, str]]:
    """Each `section.key` in lower case, without its subsection, and its value."""
    section = ""
    for line in head(file, MAX_SETTINGS).removeprefix("\ufeff").splitlines():
        if (found := _LINE.match(line)) and "\0" not in line:
            section = found[1] or section
            if found[2] and (value := _VALUE.match(found[3])):
                yield f"{section}.{found[2]}".lower(), value[0].strip().replace('"', "")
