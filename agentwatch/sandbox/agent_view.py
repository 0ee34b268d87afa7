"""Resolves paths that an agent chose: in its mounts, with its rights, within a time limit."""

import contextlib
import errno
import os
import queue
import re
import stat
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from agentwatch.core.linux import credentials, syscalls
from agentwatch.policy.binding.disk import head
from agentwatch.sandbox import imports_apart
from agentwatch.sandbox.mounts import mount_api

_TIME_LIMIT = 2.0
_VISIT_LIMIT = 60.0
_MAX_LINKS = 40
_SHEBANG_BYTES = 256
_READ_BYTES = 1 << 20
OF_A_PROCESS = re.compile(r"/proc/(self|thread-self|\d+)")
_OWN_ROOTS = ("/proc/self/root/", "/proc/thread-self/root/")

_Reply = queue.SimpleQueue[tuple[Any, OSError | None]]  # far lighter than a Future
_Job = tuple[_Reply, Callable[[], Any]]
_T = TypeVar("_T")


class AgentView:
    """Holds the run's mount namespace, so that its last events can be resolved after it ends."""

    def __init__(self, init: int, uid: int, gid: int, gids: list[int], root: str = "/") -> None:
        """`root` is the folder that is to become the root of a container which is being made."""
        self._who = uid, gid, gids
        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            self.namespace = os.open(f"/proc/{init}/ns/mnt", os.O_RDONLY)
            on_failure.callback(os.close, self.namespace)
            present = os.open(f"/proc/{init}/root", os.O_PATH | os.O_DIRECTORY)
            always.callback(os.close, present)
            flags = os.O_PATH | os.O_DIRECTORY
            self.root = mount_api.open_resolving(root, flags, mount_api.RESOLVE_IN_ROOT, present)
            on_failure.pop_all()
        self._jobs = queue.SimpleQueue[_Job | None]()
        self._lock = threading.Lock()
        self._started = False
        self._stuck: _Reply | None = None

    def resolve(self, path: str, follow: bool = True, before: int | None = None) -> str:
        """The path without symlinks; names that cannot be reached stay as they are.

        With `before`, a time in nanoseconds, a symlink made later is an error.
        """
        return self._do(lambda: _resolve(path, follow, before))

    def resolve_outside_processes(self, path: str) -> str:
        """Like `resolve`, but it stops at a process's folder in /proc, whose links only the process
        itself can follow."""
        return self._do(lambda: _resolve(path, True, None, OF_A_PROCESS))

    def exists(self, path: str) -> bool:
        return self._do(lambda: os.path.lexists(path))

    def identity(self, path: str) -> tuple[int, int, bool]:
        """A file's device and inode, and whether it is a folder."""
        status = self._do(lambda: os.stat(path))
        return status.st_dev, status.st_ino, stat.S_ISDIR(status.st_mode)

    def read(self, path: str) -> str:
        """The start of a regular file, or nothing."""
        return self._do(lambda: head(path, _READ_BYTES))

    def interpreter(self, path: str) -> list[str]:
        """A script's `#!` line: the resolved program and its argument, if any. Else empty."""
        return self._do(lambda: _interpreter(path))

    def visit(self, job: Callable[[], _T]) -> _T:
        """For long work, such as binding a policy. It may be started more than once."""

        def as_agent() -> _T:
            self._become_agent()
            return job()

        return imports_apart.call(as_agent, _VISIT_LIMIT)

    def _do(self, job: Callable[[], _T]) -> _T:
        with self._lock:
            if not self._started:
                threading.Thread(target=self._serve, name="view", daemon=True).start()
                self._started = True
        if self._stuck is None or not self._stuck.empty():
            reply = _Reply()
            self._jobs.put((reply, job))
            try:
                result, error = reply.get(timeout=_TIME_LIMIT)
            except queue.Empty:
                self._stuck = reply
            else:
                if error:
                    raise error
                return cast(_T, result)
        raise OSError(errno.ETIMEDOUT, "the run's file system does not answer")

    def close(self) -> None:
        self._jobs.put(None)
        os.close(self.root)
        os.close(self.namespace)

    def _serve(self) -> None:
        failure = None
        try:
            self._become_agent()
        except OSError as error:
            failure = error
        while job := self._jobs.get():
            reply, work = job
            try:
                reply.put((None, failure) if failure else (work(), None))
            except ValueError:
                reply.put((None, OSError(errno.EINVAL, "not a path")))
            except OSError as error:
                reply.put((None, error))

    def _become_agent(self) -> None:
        """For this thread alone."""
        uid, gid, gids = self._who
        syscalls.unshare(syscalls.CLONE_FS)
        os.fchdir(self.root)
        os.chroot(".")
        credentials.set_groups(gids)
        credentials.own_files_as(uid, gid)
        credentials.set_capabilities(0, 0)


def _resolve(
    path: str, follow: bool, before: int | None, stop: re.Pattern[str] | None = None
) -> str:
    for prefix in _OWN_ROOTS:
        if path.startswith(prefix):
            path = path[len(prefix) - 1 :]
    todo, done, links = path.rstrip("/").split("/")[::-1], "", 0
    while todo:
        name = todo.pop()
        if name == "..":
            done = done.rpartition("/")[0]
        elif stop and stop.fullmatch(f"{done}/{name}"):
            return f"{done}/{name}"
        elif name not in ("", "."):
            target = _link(f"{done}/{name}", before) if todo or follow else None
            if target is None:
                done += "/" + name
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            todo += target.split("/")[::-1]
            done = "" if target.startswith("/") else done
    return done or "/"


def _interpreter(path: str) -> list[str]:
    if not stat.S_ISREG(os.lstat(path).st_mode):
        return []
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        line = os.read(fd, _SHEBANG_BYTES).partition(b"\n")[0]
    finally:
        os.close(fd)
    words = os.fsdecode(line[2:]).strip().split(None, 1) if line.startswith(b"#!") else []
    return [_resolve(words[0], True, None), *words[1:]] if words and words[0][0] == "/" else []


def _link(path: str, before: int | None) -> str | None:
    try:
        status = os.lstat(path)
        target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
    except OSError:
        return None
    if target is not None and before is not None and status.st_ctime_ns > before:
        raise OSError(errno.ESTALE, "the path has changed since")
    return target
