"""Which keys of git's settings a change would set, of those that make git run a program.

Git writes a new file and renames it to `config`, so that one can be read first. The judge is then
asked about a name that stands for each such key: `config#core.editor`, in the same folder.
"""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Collection, Iterator

from agentwatch.kernel import questions as q
from agentwatch.kernel.questions import Subject
from agentwatch.sandbox.warden.holds.change import Change, pinned

# Stands for a change that cannot be read before it counts, such as a write in place.
UNREAD = "unread"

_NAMES = (b"config", b"config.worktree")
_MAX_SIZE = 4 << 20
_GIT_FOLDER = re.compile(
    rb".*/\.git(/(modules|worktrees)/(?!.*/(refs|logs|objects)(/|\Z)).+)?", re.DOTALL
)
_RUNS = re.compile(
    r"core\.(hookspath|fsmonitor|editor|pager|askpass|gitproxy)|sequence\.editor|pager\..*"
    r"|include(if\..*)?\.path|init\.templatedir|interactive\.difffilter|imap\.tunnel|instaweb\..*"
    r"|protocol\.(ext\.)?allow|(browser|man|difftool|mergetool|lfs\.customtransfer)\..*\.path"
    r"|(filter|lfs\.extension)\..*\.(clean|smudge|process)|diff\.(external|.*\.textconv)"
    r"|merge\..*\.driver|remote\..*\.(uploadpack|receivepack|vcs)|sendemail\.(.*\.)?smtpserver"
    r"|(?!branch\.|remote\.).*\.[^.]*(cmd|command|program|helper|hook)",
    re.DOTALL,
)
_OFF = ("", "true", "false", "yes", "no", "on", "off", "0", "1", "never")
# An alias can also run code through an option, as with `-c` or `rebase --exec`.
_PLAIN_ALIAS = re.compile(
    r"[a-z][a-z-]*|(add|branch|checkout|commit|diff|log|reset|restore|show|stash|status|switch) .*"
)
_GAP = re.compile(r"(?:[ \t\r\n]|[#;][^\n]*)*")
_SECTION = re.compile(r'\[([A-Za-z0-9.-]*)(?:[ \t]+"((?:[^"\\\n]|\\.)*)")?\]')
_ENTRY = re.compile(
    r'([A-Za-z][A-Za-z0-9-]*)[ \t]*(?:(?=\n)|=((?:[^"\\\n#;]|\\[\n\\"ntb]'
    r'|"(?:[^"\\\n]|\\[\n\\"ntb])*")*)(?=[\n#;]))'
)


class GitSettings:
    """`own` are the git folders of the run's repository. `is_open`: whether a file has a writer."""

    def __init__(self, own: Collection[str], is_open: Callable[[int], bool]) -> None:
        self._own, self._is_open = {os.fsencode(folder) for folder in own}, is_open

    def tamed(self, change: Change) -> Change:
        """libgit2 makes an empty `config` first. The descriptor for that cannot write."""
        folder, name = change.subject
        if name not in _NAMES or change.open_flags is None or _path(folder) not in self._own:
            return change
        create = change.perform

        def create_empty() -> int:
            made = create() if create else None
            assert made is not None
            try:
                return os.open(pinned(made), os.O_RDONLY)
            finally:
                os.close(made)

        return change._replace(perform=create_empty)

    def questions(self, change: Change) -> list[Subject]:
        """What the task must be allowed to write as well. The caller closes each descriptor."""
        if change.fails or change.op not in (q.OP_WRITE, q.OP_RENAME, q.OP_LINK):
            return []
        if change.op == q.OP_WRITE or change.flags & q.Q_SYMLINK:
            is_new = change.subject.name is not None and change.open_flags is not None
            return [] if is_new else self._about(_path_of(change.subject), [UNREAD])
        source, target = _path_of(change.subject), _path_of(change.other)
        if change.op == q.OP_LINK or change.exchanges:
            ends = (source, target, *(end + b"/config" for end in (source, target) if change.moves))
            return [each for path in ends for each in self._about(path, [UNREAD])]
        if not change.moves:
            return self._about(target, self._set_by(source, target))
        brought = (source + b"/" + name for name in _NAMES)
        keys = [key for file in brought if os.path.lexists(file) for key in self._set_by(file, b"")]
        return self._about(target + b"/config", keys)

    def _about(self, file: bytes, keys: "Iterator[str] | list[str]") -> list[Subject]:
        folder, name = os.path.split(file)
        if name not in _NAMES or not (folder in self._own or _GIT_FOLDER.fullmatch(folder)):
            return []
        above, last = os.path.split(folder)
        spelt = (re.sub(r"[^\w.-]", "_", key, flags=re.ASCII)[-200:].encode() for key in keys)
        return [Subject(os.open(above, os.O_PATH), last + b"/config#" + key) for key in spelt]

    def _set_by(self, new: bytes, old: bytes) -> Iterator[str]:
        try:
            after = set(entries(self._read(new, alone=True)))
        except (OSError, ValueError):
            yield UNREAD
            return
        with contextlib.suppress(OSError, ValueError):
            after -= set(entries(self._read(old, alone=False)))
        yield from sorted({key for key, value in after if runs_code(key, value)})

    def _read(self, path: bytes, alone: bool) -> str:
        """`alone`: nothing may be able to change it afterwards."""
        fd = os.open(path, os.O_PATH | (os.O_NOFOLLOW if alone else 0))
        try:
            status = os.fstat(fd)
            is_plain = stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_SIZE
            if not is_plain or (alone and (status.st_nlink > 1 or self._is_open(fd))):
                raise ValueError
            with open(pinned(fd), "rb") as file:
                return os.fsdecode(file.read())
        finally:
            os.close(fd)


def entries(text: str) -> Iterator[tuple[str, str]]:
    """Each key and its value. Raises ValueError where git might read the text otherwise."""
    text, section, at = text.removeprefix("\ufeff").replace("\r\n", "\n") + "\n", "", 0
    while (gap := _GAP.match(text, at)) and gap.end() < len(text):
        found = _SECTION.match(text, gap.end()) or _ENTRY.match(text, gap.end())
        if not found or "\0" in found[0]:
            raise ValueError
        if found.re is _SECTION:
            inner = "" if found[2] is None else "." + re.sub(r"\\(.)", r"\1", found[2])
            section = found[1].lower() + inner
        else:
            value = re.sub(r'\\\n|(\\.)|"', lambda part: part[1] or "", found[2] or "")
            yield f"{section}.{found[1].lower()}", value.strip()
        at = found.end()


def runs_code(key: str, value: str) -> bool:
    if key.startswith("alias."):
        return not _PLAIN_ALIAS.fullmatch(value)
    if key.startswith("submodule.") and key.endswith(".update"):
        return value.startswith("!")
    if key in ("core.fsmonitor", "protocol.allow", "protocol.ext.allow") or key.startswith(
        "pager."
    ):
        return value.lower() not in _OFF
    return bool(value and _RUNS.fullmatch(key)) and (key, value) != ("core.hookspath", "/dev/null")


def _path(fd: int) -> bytes:
    return os.readlink(pinned(fd))


def _path_of(subject: Subject) -> bytes:
    if subject.fd == q.NO_FD:
        return b""
    return os.path.join(_path(subject.fd), subject.name) if subject.name else _path(subject.fd)
