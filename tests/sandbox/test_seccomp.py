"""The filter for both architectures, interpreted. test_syscalls.py tries it on the kernel."""

import errno
import os
import re
import shutil
import socket
import subprocess

import pytest

from agentwatch.core.linux import syscalls
from agentwatch.sandbox import seccomp
from agentwatch.sandbox.warden.holds import table

ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
ALLOW, EPERM, ENOSYS = 0x7FFF0000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS


def verdict(machine, number, *args, arch=None, holds=()):
    """With no `args`, reading one is an error: the kernel could not cache that verdict."""
    return seccomp.verdict(seccomp.program(machine, holds), arch or ARCH[machine], number, args)


@pytest.mark.parametrize("machine", syscalls.MACHINES)
def test_all_but_seven_syscalls_are_decided_by_number_alone(machine):
    by_argument = ("ioctl", "clone", "unshare", "socket", "socketpair", "setsockopt", "seccomp")
    last_own = {"x86_64": 336, "aarch64": 294}[machine]  # uprobe, kexec_file_load
    expected = dict.fromkeys(range(600), ENOSYS)
    expected |= dict.fromkeys([*range(last_own + 1), *range(424, 470)], ALLOW)
    expected |= {syscalls.number(name, machine): EPERM for name in seccomp.REFUSED}
    expected |= {syscalls.number(name, machine): ENOSYS for name in seccomp.ABSENT}
    for number in (None, *(syscalls.number(name, machine) for name in by_argument)):
        expected.pop(number, None)
    assert {number: verdict(machine, number) for number in expected} == expected


@pytest.mark.parametrize("machine", syscalls.MACHINES)
@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("socket", (socket.AF_INET6, socket.SOCK_STREAM | socket.SOCK_CLOEXEC, 6), ALLOW),
        ("socket", (socket.AF_INET, socket.SOCK_DGRAM, 0), ALLOW),
        ("socket", (socket.AF_UNIX, socket.SOCK_SEQPACKET, 0), ALLOW),
        ("socket", (socket.AF_NETLINK, socket.SOCK_RAW, 0), ALLOW),
        ("socket", (socket.AF_NETLINK, socket.SOCK_RAW, 4), EPERM),
        ("socket", (socket.AF_INET, socket.SOCK_SEQPACKET, 0), EPERM),
        ("socket", (socket.AF_INET, socket.SOCK_STREAM, 262), EPERM),
        ("socket", (socket.AF_INET, socket.SOCK_DGRAM, 1), EPERM),
        ("socket", (1 << 32 | socket.AF_VSOCK, socket.SOCK_STREAM, 0), EPERM),
        ("ioctl", (0, 0x5401), ALLOW),
        ("ioctl", (0, 1 << 32 | 0x5412), EPERM),
        ("clone", (0x3D0F00,), ALLOW),
        ("clone", (syscalls.CLONE_NEWUSER | 17,), EPERM),
        ("unshare", (0x400,), ALLOW),
        ("unshare", (syscalls.CLONE_NEWTIME,), EPERM),
        ("setsockopt", (3, socket.IPPROTO_IPV6, socket.IPV6_V6ONLY), ALLOW),
        ("setsockopt", (3, socket.IPPROTO_IPV6, 57), EPERM),
        ("setsockopt", (3, socket.SOL_SOCKET, 57), ALLOW),
        ("seccomp", (1, 1), ALLOW),
        ("seccomp", (1, 8), EPERM),
    ],
)
def test_verdicts_by_argument(machine, name, args, expected):
    assert verdict(machine, syscalls.number(name, machine), *args) == expected


def test_foreign_abis_are_refused():
    assert verdict("x86_64", 5, arch=0x40000003) == EPERM
    assert verdict("x86_64", 0x40000000 | 2) == EPERM
    assert verdict("aarch64", 5, arch=0x40000028) == EPERM


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs the kernel's headers and gcc")
@pytest.mark.parametrize(
    ("machine", "header"),
    [(syscalls.machine(), "asm/unistd.h"), ("aarch64", "asm-generic/unistd.h")],
)
def test_numbers_agree_with_the_kernel_headers(machine, header):
    source = f"#include <{header}>\n" + "".join(f"@{n} __NR_{n}\n" for n in syscalls.NUMBERS)
    output = subprocess.check_output(["gcc", "-E", "-P", "-"], input=source, text=True)
    known = {name: int(number) for name, number in re.findall(r"@(\w+) (\d+)", output)}
    assert len(known) > 45
    assert {name: syscalls.number(name, machine) for name in known} == known


def test_refused_ioctls_agree_with_the_kernel_headers():
    headers = (
        "stdio",
        "sys/ioctl",
        *(f"linux/{n}" for n in ("fs", "fsverity", "btrfs", "msdos_fs")),
    )
    source = "".join(f"#include <{name}.h>\n" for name in headers)
    source += "#define EXT4_IOC_SETVERSION _IOW('f', 4, long)\n"  # in no header of Linux 6.1's
    source += "".join(
        f'_Static_assert({name} == {value}u, "{name}");\n'
        for name, value in seccomp.REFUSED_IOCTLS.items()
    )
    done = subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input=source, text=True)
    assert done.returncode == 0


HOLD = 0x7FC00000
CHANGES = seccomp.HOLDS.keys() - {"reads"}


def test_the_warden_knows_each_syscall_that_is_held():
    held = {name for names in seccomp.HOLDS.values() for name in names}
    assert held == {*table.FILES, *table.SOCKETS, *table.OVERWRITES}


@pytest.mark.parametrize("machine", syscalls.MACHINES)
@pytest.mark.parametrize(
    ("name", "args", "holds", "expected"),
    [
        ("openat", (0, 0, os.O_RDONLY | os.O_CLOEXEC), CHANGES, ALLOW),
        ("openat", (0, 0, os.O_RDONLY), seccomp.HOLDS, HOLD),
        ("openat", (0, 0, os.O_PATH | os.O_RDWR), seccomp.HOLDS, ALLOW),
        ("openat", (0, 0, os.O_RDONLY | os.O_TRUNC), CHANGES, HOLD),
        ("openat", (0, 0, os.O_RDWR), ["renames"], ALLOW),
        ("unlinkat", (), CHANGES, HOLD),
        ("sendto", (0, 0, 0, 0, 0, 0), CHANGES, ALLOW),
        ("sendto", (0, 0, 0, 0, 1, 16), CHANGES, HOLD),
        ("ioctl", (0, 0x40086602), CHANGES, HOLD),
        ("ioctl", (0, 0x5412), CHANGES, EPERM),
        ("ioctl", (0, 0x5401), CHANGES, ALLOW),
    ],
)
def test_what_is_held(machine, name, args, holds, expected):
    assert verdict(machine, syscalls.number(name, machine), *args, holds=holds) == expected
