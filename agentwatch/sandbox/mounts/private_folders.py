"""Folders that a run has to itself: they start empty, and end with the run."""

import os
from collections.abc import Iterable

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import credentials
from agentwatch.core.linux.credentials import Credentials
from agentwatch.core.linux.syscalls import MS_NODEV, MS_NOSUID, mount
from agentwatch.sandbox.mounts import mount_api

_SIZE = "64m"  # they hold sockets and a few small files, in memory


def cover(folders: Iterable[str], who: Credentials) -> None:
    """A missing one is made first, or one that appeared later would be open to the run."""
    for folder in folders:
        if not _make(folder, who):
            continue
        with credentials.borrowed(who):
            place = mount_api.locate(folder)
        try:
            options = f"size={_SIZE},mode=700,uid={who.uid},gid={who.gid}"
            mount("agentwatch", f"/proc/self/fd/{place}", "tmpfs", MS_NOSUID | MS_NODEV, options)
        except OSError as error:
            raise AgentwatchError(
                f"cannot give the run its own {folder}: {error.strerror}. "
                "Remove it if it is not a folder, then try again"
            ) from None
        finally:
            os.close(place)


def _make(folder: str, who: Credentials) -> bool:
    umask = os.umask(0o077)
    try:
        with credentials.borrowed(who):
            os.makedirs(folder, exist_ok=True)
    except OSError:
        return os.path.lexists(folder)
    finally:
        os.umask(umask)
    return True
