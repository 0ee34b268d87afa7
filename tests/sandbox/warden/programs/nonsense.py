"""python nonsense.py SEED NUMBER...: makes those syscalls with seeded arguments that fit none."""

import ctypes
import os
import random
import resource
import socket
import struct
import sys

dice = random.Random(int(sys.argv[1]))
syscall = ctypes.CDLL(None).syscall
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))  # or fallocate fills the memory
os.mkdir("inside")
os.chdir("inside")
TEXTS = [b"", b"a", b"b/", b"a/b", b"\xff\n", b"x" * 5000, b"/proc/self/fd/4", b"user.a"]
TEXTS += [b"\1\0a", b"\1\0\0a", struct.pack("3Q", 66, 0, 0), b"\xff" * 64]
buffers = [ctypes.create_string_buffer(text, len(text) + 128) for text in TEXTS]
kept = [
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK),
    os.memfd_create("m"),
]
WORDS = [0, 0, 0, 1, 2, 3, 4, 24, 66, 256, 4096, 1 << 20, 1 << 31, 1 << 63, -1, -100, -100, -100]
WORDS += [0x40086602, *map(ctypes.addressof, buffers * 2)]
for _ in range(30_000):
    words = [int(dice.choice(sys.argv[2:])), *dice.choices(WORDS, k=6)]
    if (fd := syscall(*map(ctypes.c_long, words))) > 4 and fd < 1024:
        ctypes.CDLL(None).close(fd)
print("alive", file=sys.stderr)
