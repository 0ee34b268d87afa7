"""Reads a run's settings again whenever they have changed."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable

from agentwatch.core.linux import name_files, syscalls
from agentwatch.core.threads import on_new_thread
from agentwatch.daemon.network.resolver.owner import ResolverSettings
from agentwatch.daemon.network.settings import notices, rooted
from agentwatch.daemon.network.settings.resolved_copies import ResolvedCopies

POLL = 2.0  # seconds. A mount, or a new symlink on the way, gives no notice.
MAX_DOMAINS = 64
_SETTLED = 10**9  # ns. A file's times are coarse, so a fresh one may change and keep them.
_VARIABLES = ("LOCALDOMAIN", "RES_OPTIONS")

# Takes a file's path, its real path, and its status if it exists.
RunMayWrite = Callable[[str, str, os.stat_result | None], bool]

log = logging.getLogger(__name__)


def environment_of(pid: int) -> dict[str, str]:
    """The resolver's variables, as the process was started with them."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", encoding="latin-1") as file:
        entries = (entry.partition("=") for entry in file.read().split("\0"))
        return {name: value for name, _, value in entries if name in _VARIABLES}
    return {}


class _NameFile:
    """A file that the run may write stays as it was, or the run could give a name any address."""

    def __init__(self, path: str, copy: str, run_may_write: RunMayWrite) -> None:
        self.path, self._copy, self._run_may_write = path, copy, run_may_write
        self._stamp: tuple[int, ...] | None = None
        self._content: bytes | None = None
        self._has_copy = False

    @property
    def text(self) -> str:
        return (self._content or b"").decode("latin-1")

    def refresh(self, located: int | None) -> bool:
        """Whether the text has changed."""
        about = None if located is None else os.fstat(located)
        stamp = (about.st_dev, about.st_ino, about.st_size, about.st_ctime_ns) if about else ()
        if stamp == self._stamp:
            return False
        is_fresh = about and abs(time.time_ns() - about.st_ctime_ns) < _SETTLED
        before, content = self._content, rooted.content(located)
        if content != before:
            real = os.readlink(f"/proc/self/fd/{located}") if about else self.path
            if self._run_may_write(self.path, real.removesuffix(" (deleted)"), about):
                content = self._kept(content if before is None else before)
            elif self._has_copy:
                self._has_copy = False
                with contextlib.suppress(OSError):
                    os.unlink(self._copy)
        self._content, self._stamp = content, None if is_fresh else stamp
        return content != before

    def _kept(self, trusted: bytes) -> bytes:
        """The next daemon must not believe the file either, so it finds a copy."""
        if not self._has_copy:
            self._has_copy = True
            try:
                with open(self._copy, "rb") as earlier:
                    return earlier.read()
            except FileNotFoundError:
                with contextlib.suppress(OSError), open(self._copy, "wb") as copy:
                    copy.write(trusted)
        return trusted


class SettingsFollower:
    """`on_hosts` gets the hosts file once before this returns, then from other threads.

    `root` remains the caller's. The names of the copies that it keeps begin with `copies`.
    """

    def __init__(
        self,
        init: int,
        root: int,
        copies: str,
        run_may_write: RunMayWrite,
        on_hosts: Callable[[dict[str, list[str]]], None],
    ) -> None:
        self._on_hosts = on_hosts
        self._conf = _NameFile("/etc/resolv.conf", copies + ".resolv", run_may_write)
        self._hosts = _NameFile("/etc/hosts", copies + ".hosts", run_may_write)
        self._environment = environment_of(init)  # init has that of `agentwatch run`
        self._lock, self._alarm, self._closed = threading.Lock(), threading.Event(), False
        self._host_name: str | None = None
        self._looked = 0.0
        self._settings = ResolverSettings(name_files.resolv_conf("", "", {}), (), {}, "")
        with contextlib.ExitStack() as undo:
            self._root = os.dup(root)
            undo.callback(os.close, self._root)
            self._uts = os.open(f"/proc/{init}/ns/uts", os.O_RDONLY)
            undo.callback(os.close, self._uts)
            self._resolved = ResolvedCopies(init, self._root, undo)
            undo.callback(notices.watch, self._alarm, ())
            self._follow()
            self._resources = undo.pop_all()
        self._thread = threading.Thread(target=self._serve, name="name files", daemon=True)
        self._thread.start()

    def current(self) -> ResolverSettings:
        """As glibc does, this looks at the files each time. Callers that wait share one look."""
        arrived = time.monotonic()
        with self._lock, contextlib.ExitStack() as stack:
            if not self._closed and self._looked <= arrived:
                self._looked = time.monotonic()
                self._refresh(stack)
            return self._settings

    def close(self) -> None:
        self._closed = True
        self._alarm.set()
        self._thread.join(POLL)  # it may wait for a file system, and then ends by itself

    def _serve(self) -> None:
        failed = False
        while not self._closed:
            self._alarm.wait(POLL)
            self._alarm.clear()
            if self._closed:
                break
            try:
                self._follow()
                failed = False
            except OSError as error:
                if not failed:
                    log.warning("cannot follow a run's hosts and resolv.conf: %s", error)
                failed = True
        with self._lock:
            self._resources.close()

    def _follow(self) -> None:
        with self._lock, contextlib.ExitStack() as stack:
            # Watch first, so that no change falls between the reading and the notices.
            originals = self._resolved.originals(stack)
            files = [rooted.locate(self._root, self._hosts.path, stack), *originals.values()]
            wanted = [(each, notices.OF_FILE) for each in files if rooted.is_file(each)]
            wanted.append((rooted.locate(self._root, "/etc", stack), notices.OF_FOLDER))
            notices.watch(self._alarm, [(fd, mask) for fd, mask in wanted if fd is not None])
            self._refresh(stack)
            self._resolved.update(originals)

    def _refresh(self, stack: contextlib.ExitStack) -> None:
        if self._hosts.refresh(rooted.locate(self._root, self._hosts.path, stack)):
            self._settings = self._settings._replace(hosts=name_files.hosts(self._hosts.text))
            self._on_hosts(self._settings.hosts)
        before, self._host_name = self._host_name, _host_name(self._uts)
        changed = self._conf.refresh(rooted.locate(self._root, self._conf.path, stack))
        if changed or before != self._host_name:
            conf = name_files.resolv_conf(self._conf.text, self._host_name, self._environment)
            # Not every resolver knows LOCALDOMAIN, and not every process inherits it.
            plain = name_files.resolv_conf(self._conf.text, self._host_name, {})
            search = dict.fromkeys((*conf.search, *plain.search, *self._settings.search))
            self._settings = self._settings._replace(
                conf=conf, search=tuple(search)[:MAX_DOMAINS], host_name=self._host_name.lower()
            )


def _host_name(uts: int) -> str:
    def visit() -> str:
        syscalls.setns(uts, syscalls.CLONE_NEWUTS)
        return socket.gethostname()

    is_ours = os.path.samestat(os.fstat(uts), os.stat("/proc/thread-self/ns/uts"))
    return os.fsencode(socket.gethostname() if is_ours else on_new_thread(visit)).decode("latin-1")
