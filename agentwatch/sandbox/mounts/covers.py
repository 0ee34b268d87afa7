"""The three things that can be done to a path in a run's mounts: hide, freeze, pin."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import credentials
from agentwatch.core.linux.credentials import Credentials
from agentwatch.sandbox.mounts import mount_api


class Covers:
    """Paths are absolute and free of symlinks. One that does not exist needs no cover."""

    def __init__(self, workshop: str, who: Credentials) -> None:
        self._who = who
        self._pins = workshop + "/pins"
        os.mkdir(workshop, 0)
        os.mkdir(self._pins, 0)
        os.mkdir(workshop + "/folder", 0)
        os.mknod(workshop + "/file", stat.S_IFREG)
        self._blank_folder = mount_api.locate(workshop + "/folder")
        self._blank_file = mount_api.locate(workshop + "/file")

    def close(self) -> None:
        os.close(self._blank_folder)
        os.close(self._blank_file)

    def hide(self, path: str) -> None:
        """Put an empty thing of mode 000 in its place, which refuses even a powerless uid 0."""
        with self._located(path) as (target, mode):
            if mode and not stat.S_ISLNK(mode):
                mount_api.bind(
                    self._blank_folder if stat.S_ISDIR(mode) else self._blank_file, target
                )

    def freeze(self, path: str) -> None:
        """Make it read-only with all beneath it. A symlink can then no longer be replaced."""
        with self._located(path) as (target, mode):
            if not mode:
                return
            try:
                mount_api.seal(target, recursive=True)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                mount_api.bind(target, target, recursive=True)

    def pin(self, folders: Iterable[str]) -> None:
        """Keep folders from being renamed, and leave them otherwise as they are.

        The kernel renames nothing that is a mount point anywhere in the namespace. A mount in
        place would make renames across it fail with EXDEV, so the folders are stacked out of
        sight, where each is the mount point of the next.
        """
        for folder in folders:
            with self._located(folder) as (source, mode), self._located(self._pins) as (top, _):
                if stat.S_ISDIR(mode):
                    mount_api.bind(source, top)
        self.hide(self._pins)

    @contextlib.contextmanager
    def _located(self, path: str) -> Iterator[tuple[int, int]]:
        """A descriptor and its mode, which is 0 if the agent will find nothing there."""
        fd, mode = self._open(path)
        try:
            yield fd, mode
        except OSError as error:
            raise OSError(error.errno, error.strerror, error.filename or path) from None
        finally:
            if mode:
                os.close(fd)

    def _open(self, path: str) -> tuple[int, int]:
        # FUSE and NFS may let the agent in where they keep root out.
        for rights in (contextlib.nullcontext(), credentials.borrowed(self._who)):
            try:
                with rights:
                    fd = mount_api.locate(path)
                    return fd, os.fstat(fd).st_mode
            except PermissionError:
                continue
            except (FileNotFoundError, NotADirectoryError):
                break
            except OSError as error:
                if error.errno != errno.ELOOP:
                    raise
                raise AgentwatchError(
                    f"cannot protect {path}: a folder on the way to it has just become a symlink. "
                    "Find out what changes it, then try again"
                ) from None
        return -1, 0
