"""Files beneath another process's root. Symlinks are followed within that root."""

import contextlib
import errno
import os
import stat

from agentwatch.core.linux import name_files
from agentwatch.sandbox.mounts import mount_api


def locate(root: int, path: str, stack: contextlib.ExitStack) -> int | None:
    """A descriptor that opens nothing, and is closed with the stack."""
    resolve = mount_api.RESOLVE_IN_ROOT | mount_api.RESOLVE_NO_MAGICLINKS
    try:
        found = mount_api.open_resolving(path, os.O_PATH, resolve, root)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    except OSError as error:
        if error.errno == errno.ELOOP:
            return None
        raise
    stack.callback(os.close, found)
    return found


def is_file(located: int | None) -> bool:
    return located is not None and stat.S_ISREG(os.fstat(located).st_mode)


def content(located: int | None) -> bytes:
    """Anything but a plain file counts as empty."""
    if not is_file(located):
        return b""
    with contextlib.suppress(PermissionError), open(f"/proc/self/fd/{located}", "rb") as file:
        return file.read(name_files.MAX_BYTES)
    return b""
