"""`random_changes.py SEED CALLS SCRATCH`: random file operations, in calls and between them.

Prints the tree as it was before each call, and at the end, as lines of JSON.
"""

import contextlib
import ctypes
import fcntl
import hashlib
import json
import mmap
import os
import random
import shutil
import stat
import sys

NAMES = [b"a", b"b", b"c", b"d e", b"\xff\xfe", b'q"\n', b".hidden"]
LARGE = 70_000  # of a file this large, an append keeps only the length


def picture(top):
    """Each path's mode, owner and contents, and the first path that is the same file."""
    found, firsts = {}, {}
    for path in sorted(paths(os.fsencode(top))):
        status, what = os.lstat(path), None
        name = os.fsdecode(os.path.relpath(path, os.fsencode(top)))
        if stat.S_ISLNK(status.st_mode):
            what = os.fsdecode(os.readlink(path))
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                what = f"{status.st_size} {hashlib.sha256(file.read()).hexdigest()[:16]}"
        first = firsts.setdefault(status.st_ino, name)
        found[name] = [stat.filemode(status.st_mode), status.st_uid, status.st_gid, what, first]
    return found


def paths(top):
    for folder, folders, files in os.walk(top):
        yield from (os.path.join(folder, name) for name in sorted(folders + files))


class Meddler:
    def __init__(self, seed, top, scratch):
        self.random = random.Random(seed)
        self.top, self.scratch = os.fsencode(top), os.fsencode(scratch)
        self.descriptors, self.mappings, self.outside = [], [], []

    def some(self, count, deeds=None):
        for _ in range(count):
            with contextlib.suppress(OSError, IndexError, ValueError):
                self.random.choice(deeds or DEEDS)(self)

    def old(self, kind=None):
        found = sorted(paths(self.top))
        return self.random.choice([p for p in found if not kind or kind(os.lstat(p).st_mode)])

    def file(self):
        return self.old(stat.S_ISREG)

    def place(self):
        folders = [p for p in sorted(paths(self.top)) if stat.S_ISDIR(os.lstat(p).st_mode)]
        return os.path.join(self.random.choice([self.top, *folders]), self.random.choice(NAMES))

    def data(self):
        if self.random.random() < 0.2:
            return self.random.randbytes(self.random.choice([0, 9, LARGE]))
        count = self.random.choice([1, 3, 20, LARGE // 6])
        return b"".join(b"line %d\n" % self.random.randrange(9) for _ in range(count))[:-1]

    def open(self, path, flags):
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)

    def put(self, path, flags):
        fd = self.open(path, os.O_WRONLY | flags)
        os.write(fd, self.data())
        os.close(fd)

    def create(self):
        self.put(self.place(), os.O_CREAT | os.O_TRUNC)

    def overwrite(self):
        self.put(self.file(), self.random.choice([0, os.O_TRUNC]))

    def append(self):
        self.put(self.file(), os.O_APPEND)

    def truncate(self):
        os.truncate(self.file(), self.random.choice([0, 4, 5000]))

    def save_by_rename(self):
        path = self.file()
        temporary = self.random.choice([path + b".new", self.scratch + b"/new"])
        self.put(temporary, os.O_CREAT | os.O_EXCL)
        os.rename(temporary, path)

    def save_by_link(self):
        path = self.place()
        self.put(path + b".new", os.O_CREAT | os.O_EXCL)
        os.link(path + b".new", path)
        os.unlink(path + b".new")

    def make_unnamed(self):
        fd = os.open(self.top, os.O_TMPFILE | os.O_WRONLY, 0o600)
        try:
            os.write(fd, self.data())
            ctypes.CDLL(None).linkat(-100, b"/proc/self/fd/%d" % fd, -100, self.place(), 0x400)
        finally:
            os.close(fd)

    def mkdir(self):
        os.mkdir(self.place())

    def mkfifo(self):
        os.mkfifo(self.place())

    def symlink(self):
        os.symlink(self.random.choice([*NAMES, b"..", b"/nowhere"]), self.place())

    def link(self):
        os.link(self.file(), self.place())

    def delete(self):
        path = self.old()
        shutil.rmtree(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)

    def rename(self):
        os.rename(self.old(), self.place())

    def exchange(self):
        ctypes.CDLL(None).renameat2(-100, self.old(), -100, self.old(), 2)

    def move_out(self):
        self.outside.append(self.scratch + b"/%d" % self.random.randrange(1 << 30))
        os.rename(self.old(), self.outside[-1])

    def move_in(self):
        os.rename(self.outside.pop(), self.place())

    def chmod(self):
        os.chmod(self.file(), self.random.choice([0o400, 0o600, 0o644, 0o755]))

    def chmod_folder(self):
        os.chmod(self.old(stat.S_ISDIR), self.random.choice([0o500, 0o700, 0o755, 0o1777]))

    def hold(self):
        flags = self.random.choice([os.O_RDWR, os.O_WRONLY | os.O_APPEND])
        self.descriptors.append(self.open(self.file(), flags))

    def write_held(self):
        os.write(self.random.choice(self.descriptors), self.data())

    def cut_held(self):
        os.ftruncate(self.random.choice(self.descriptors), self.random.choice([5000, 2 * LARGE]))

    def stop_appending(self):
        fd = self.random.choice(self.descriptors)
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)
        os.pwrite(fd, self.data(), 1)

    def let_go(self):
        os.close(self.descriptors.pop(0))

    def map(self):
        fd = self.open(self.file(), os.O_RDWR)
        try:
            self.mappings.append(mmap.mmap(fd, 1))
        finally:
            os.close(fd)

    def store(self):
        mapping = self.random.choice(self.mappings)
        if mapping.size():
            mapping[0] = self.random.randrange(256)


M = Meddler
BUILDING = [M.create, M.create, M.create, M.mkdir, M.mkdir, M.symlink, M.link, M.chmod]
DEEDS = [
    *BUILDING,
    *(M.overwrite, M.append, M.append, M.truncate, M.save_by_rename, M.make_unnamed, M.mkfifo),
    *(M.delete, M.delete, M.rename, M.rename, M.rename, M.exchange, M.move_out, M.move_in),
    *(M.chmod_folder, M.hold, M.write_held, M.write_held, M.cut_held, M.stop_appending),
    *(M.let_go, M.map, M.store, M.store, M.save_by_link, M.save_by_link),
]

if __name__ == "__main__":
    import agentwatch

    meddler = Meddler(int(sys.argv[1]), ".", sys.argv[3])
    os.mkdir(sys.argv[3])
    for number in range(int(sys.argv[2])):
        meddler.some(meddler.random.choice([0, 0, 2]))
        print(json.dumps(picture(".")))
        with agentwatch.tool_call("meddle", {}, call_id=f"c{number}"):
            meddler.some(meddler.random.randrange(1, 14))
    print(json.dumps(picture(".")))
