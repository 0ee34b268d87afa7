"""What uid 0 could reach through files alone, with no capability."""

import os
import stat
from collections.abc import Iterator

from agentwatch.core.linux.mountinfo import Mount
from agentwatch.core.paths import beneath

_KERNEL_FILE_SYSTEMS = frozenset(
    {"sysfs", "cgroup", "cgroup2", "debugfs", "tracefs", "securityfs", "configfs", "binfmt_misc"}
    | {"efivarfs", "pstore", "fusectl", "selinuxfs"}
)
# Character devices that lead to disks, memory, the console or the keyboard, by their names' starts.
_DEVICES = (
    *("mem", "kmem", "port", "kmsg", "snapshot", "nvram", "watchdog", "userfaultfd"),
    *("sg", "nvme", "ng", "mtd", "loop-control", "btrfs-control", "zfs", "vcs", "uinput", "uhid"),
)
_DEVICE_FOLDERS = ("/dev/bsg", "/dev/mapper", "/dev/input")
# These hold no devices, or only symlinks to them, and some are large.
_NOT_DEVICES = ("shm", "pts", "mqueue", "hugepages", "disk", "block", "char")
_PROC_SECRETS = ("/proc/kcore", "/proc/kmsg", "/proc/keys", "/proc/timer_list")


def to_freeze(table: list[Mount]) -> Iterator[str]:
    yield "/sys"
    yield from (m.point for m in table if m.kind in _KERNEL_FILE_SYSTEMS and _elsewhere(m))
    for entry in os.scandir("/proc"):
        if entry.name.isdigit() or entry.is_symlink():
            continue
        if entry.is_dir() or entry.stat().st_mode & stat.S_IWUSR:
            yield entry.path


def to_hide(table: list[Mount]) -> Iterator[str]:
    # Another /proc shows the machine's processes; a bpffs holds some installation's pins.
    yield from (m.point for m in table if m.kind in ("proc", "bpf") and _elsewhere(m))
    yield from _PROC_SECRETS
    yield from _DEVICE_FOLDERS
    yield from _devices("/dev")


def _elsewhere(mount: Mount) -> bool:
    return not beneath(mount.point, "/proc") and not beneath(mount.point, "/sys")


def _devices(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.is_symlink() or entry.name.startswith("tty"):
            continue
        if entry.is_dir():
            if entry.name not in _NOT_DEVICES:
                yield from _devices(entry.path)
        elif entry.name.startswith(_DEVICES) or _is_disk(entry):
            yield entry.path


def _is_disk(entry: os.DirEntry[str]) -> bool:
    try:
        return stat.S_ISBLK(entry.stat().st_mode)
    except FileNotFoundError:
        return False
