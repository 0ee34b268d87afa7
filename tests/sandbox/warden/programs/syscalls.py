"""Seeded syscalls on awkward names. Prints each result, and then the tree that they leave.

python syscalls.py SEED COUNT, in an empty folder.
"""

import ctypes
import errno
import os
import random
import socket
import stat
import struct
import sys

dice = random.Random(int(sys.argv[1]))
libc = ctypes.CDLL(None, use_errno=True)
os.makedirs("top/held")
os.chdir("top")
FOLDER = os.open(".", os.O_RDONLY)
NAMES = ["a", "b", "c", "d", "d/a", "d/b", "a/a", "b/c"] * 3
NAMES += ["", ".", "d/.", "d/..", "a/", "d//", "./b", "d/../c", "held/a"]
FLAGS = [os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW]
FLAGS += [os.O_DIRECTORY, os.O_TMPFILE, os.O_NOATIME, os.O_SYNC]
MODES = [0o777, 0o755, 0o700, 0o644, 0o600, 0o500, 0o444, 0o2755, 0o1777]


def name():
    chosen = dice.choice(NAMES)
    start = dice.choice(["", "", "", "", f"/proc/self/fd/{FOLDER}/", "/proc/self/cwd/"])
    return start + chosen if chosen else chosen


def raw(function, *args):
    if (result := function(*args)) < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def flags():
    return dice.choice([0, 1, 1, 2, 2]) | sum(set(dice.sample(FLAGS, dice.randrange(3))))


def described(fd):
    """A file that the warden has opened does not remember O_NOFOLLOW."""
    try:
        return libc.fcntl(fd, 1), libc.fcntl(fd, 3) & ~os.O_NOFOLLOW, oct(os.fstat(fd).st_mode), fd
    finally:
        os.close(fd)


def opened():
    more = os.O_NONBLOCK | dice.choice([0, os.O_CLOEXEC])
    return described(raw(libc.open, name().encode(), flags() | more, dice.choice(MODES)))


def opened_with_how():
    chosen = flags()
    mode = 0o640 if chosen & os.O_CREAT else 0
    how = struct.pack("3Q", chosen | os.O_NONBLOCK, mode, dice.choice([0, 0, 4, 8, 16]))
    path = dice.choice(NAMES).encode()
    return described(raw(libc.syscall, 437, FOLDER, path, how, ctypes.c_size_t(24)))


def by_descriptor():
    fd = os.open(name(), os.O_RDONLY | os.O_NONBLOCK)
    try:
        os.chmod(fd, dice.choice(MODES))
        os.utime(fd, (7, 8))
        return os.fstat(fd).st_mtime
    finally:
        os.close(fd)


def timed():
    path, follow = name(), dice.random() < 0.5
    os.utime(path, ns=(1, dice.randrange(10**12)), follow_symlinks=follow)
    return os.stat(path, follow_symlinks=follow).st_mtime_ns


def bound():
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := dice.choice(NAMES[:8]))
    made = os.stat(path).st_mode
    os.unlink(path)
    return made


def renamed():
    paths = name().encode(), name().encode()
    raw(libc.renameat2, FOLDER, paths[0], FOLDER, paths[1], dice.choice([0, 0, 1, 2]))


STEPS = {
    "open": opened,
    "open again": opened,
    "openat2": opened_with_how,
    "mkdir": lambda: os.mkdir(name(), dice.choice(MODES)),
    "long": lambda: os.mkdir("x" * dice.choice([256, 5000])),
    "rmdir": lambda: os.rmdir(name()),
    "unlink": lambda: os.unlink(name()),
    "unlink again": lambda: os.unlink(name(), dir_fd=FOLDER),
    "rename": renamed,
    "symlink": lambda: os.symlink(dice.choice(["a", "b", "c", "d", "d/a", "", "."]), name()),
    "link": lambda: os.link(name(), name(), follow_symlinks=dice.random() < 0.5),
    "fifo": lambda: os.mkfifo(name()),
    "bind": bound,
    "truncate": lambda: os.truncate(name(), dice.choice([0, 3])),
    "chmod": lambda: os.chmod(name(), dice.choice([0o700, *MODES])),
    "chown": lambda: os.chown(name(), dice.choice([-1, os.getuid(), 1]), -1),
    "fchmod": by_descriptor,
    "utime": timed,
    "setxattr": lambda: os.setxattr(name(), dice.choice(["user.a", "trusted.a"]), b"v"),
    "removexattr": lambda: os.removexattr(name(), "user.a"),
    "umask": lambda: os.umask(dice.choice([0o22, 0o77, 0o2])),
}

os.umask(0o22)
for number in range(int(sys.argv[2])):
    step = dice.choice(list(STEPS))
    try:
        outcome = STEPS[step]()
    except OSError as error:
        outcome = errno.errorcode.get(error.errno), error.filename, error.filename2
    print(number, step, outcome)
    os.chmod(FOLDER, 0o755)
for folder, folders, files in os.walk("."):
    folders.sort()
    for each in sorted(folders + files):
        status = os.lstat(f"{folder}/{each}")
        print(folder, each, stat.filemode(status.st_mode), status.st_nlink, status.st_uid)
        if stat.S_ISDIR(status.st_mode):
            os.chmod(f"{folder}/{each}", 0o700)
