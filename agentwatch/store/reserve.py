"""Room that is set aside, since removing records from a full disk begins by writing."""

import contextlib
import os

_SMALLEST, _LARGEST = 1 << 20, 8 << 20
_SHARE = 4  # of a small disk, a quarter at most


def path_of(store: str) -> str:
    return os.path.dirname(store) + "/reserve"


def keep(store: str) -> None:
    """Makes it as large as the store, within limits, if that leaves as much room again."""
    with contextlib.suppress(OSError):
        disk = os.statvfs(os.path.dirname(store))
        used = sum(
            os.path.getsize(each) for each in (store, store + "-wal") if os.path.exists(each)
        )
        needed = (used // _SMALLEST + 1) * _SMALLEST
        wanted = min(needed, _LARGEST, disk.f_blocks * disk.f_frsize // _SHARE)
        missing = wanted - size(store)
        if missing > 0 and disk.f_bavail * disk.f_frsize >= missing + wanted:
            fd = os.open(path_of(store), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                os.posix_fallocate(fd, 0, wanted)
            finally:
                os.close(fd)


def size(store: str) -> int:
    try:
        return os.path.getsize(path_of(store))
    except OSError:
        return 0


def give_up(store: str, wanted: int) -> bool:
    """Frees that many bytes of it. False if none is left."""
    if left := size(store):
        os.truncate(path_of(store), max(0, left - wanted))
    return bool(left)
