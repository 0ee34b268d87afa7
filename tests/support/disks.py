"""A small disk of a test's own."""

import contextlib
from pathlib import Path

from agentwatch.core.linux import syscalls


class SmallDisk:
    def __init__(self, folder, megabytes):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        syscalls.mount("test", str(folder), "tmpfs", 0, f"size={megabytes}m,mode=700")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        syscalls.umount(str(self.folder), syscalls.MNT_DETACH)

    def fill(self):
        with contextlib.suppress(OSError), (self.folder / "filler").open("ab", 0) as filler:
            while filler.write(bytes(4096)):
                pass

    def clear(self):
        (self.folder / "filler").unlink(missing_ok=True)

    @contextlib.contextmanager
    def read_only(self):
        syscalls.mount("", str(self.folder), "", syscalls.MS_REMOUNT | syscalls.MS_RDONLY, "")
        try:
            yield
        finally:
            syscalls.mount("", str(self.folder), "", syscalls.MS_REMOUNT, "")
