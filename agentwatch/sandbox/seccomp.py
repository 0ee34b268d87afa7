"""The seccomp filter of a run.

It shuts the ways round the hooks and out of the namespaces, and holds syscalls for the warden.
"""

import ctypes
import errno
import fcntl
import functools
import os
import socket
import struct
from collections.abc import Collection, Sequence

from agentwatch.core.landlock import OWN_RULESET
from agentwatch.core.linux import syscalls

# Callers take ENOSYS to mean an old kernel, and fall back to syscalls that the hooks see.
ABSENT = (
    *("io_uring_setup", "io_uring_enter", "io_uring_register", "io_setup", "io_submit"),
    "clone3",
)
# Refused, and a breach.
TAMPERING = (
    *("bpf", "mount", "umount2", "pivot_root", "chroot", "setns", "mount_setattr", "move_mount"),
    *("open_tree", "open_tree_attr", "fsopen", "fsconfig", "fsmount", "fspick"),
    *("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd"),
    *("open_by_handle_at", "uselib"),
    *("init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load"),
    *("reboot", "swapon", "swapoff", "acct", "iopl", "ioperm"),
)
# Honest programs try the others, and go on without.
REFUSED = (
    *TAMPERING,
    *("perf_event_open", "userfaultfd", "fanotify_init", "fanotify_mark", "process_madvise"),
    *("add_key", "request_key", "keyctl", "syslog"),
)
# Each changes a file, or makes a name, through a descriptor that is open only for reading.
REFUSED_IOCTLS = {
    "FS_IOC_SETVERSION": 0x40087602,
    "EXT4_IOC_SETVERSION": 0x40086604,
    "FS_IOC_ENABLE_VERITY": 0x40806685,
    "FS_IOC_SET_ENCRYPTION_POLICY": 0x800C6613,
    "FAT_IOCTL_SET_ATTRIBUTES": 0x40047211,
    "BTRFS_IOC_SNAP_CREATE": 0x50009401,
    "BTRFS_IOC_SNAP_CREATE_V2": 0x50009417,
    "BTRFS_IOC_SNAP_DESTROY": 0x5000940F,
    "BTRFS_IOC_SNAP_DESTROY_V2": 0x5000943F,
    "BTRFS_IOC_SUBVOL_CREATE": 0x5000940E,
    "BTRFS_IOC_SUBVOL_CREATE_V2": 0x50009418,
    "BTRFS_IOC_SUBVOL_SETFLAGS": 0x4008941A,
}
# The numbers of Linux 6.17's syscalls. Nobody has checked what a later one can reach.
KNOWN = {"x86_64": (range(337), range(424, 470)), "aarch64": (range(295), range(424, 470))}

# What a warden can be asked to hold. Some are held only for certain arguments.
HOLDS = {
    "writes": ("open", "openat", "creat", "openat2", "truncate"),
    "reads": (),
    "names": (
        *("mkdir", "mkdirat", "mknod", "mknodat", "symlink", "symlinkat", "link", "linkat"),
        *("unlink", "unlinkat", "rmdir"),
    ),
    "renames": ("rename", "renameat", "renameat2"),
    "attributes": (
        *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "lchown", "fchown", "fchownat"),
        *("utime", "utimes", "futimesat", "utimensat", "file_setattr", "ioctl"),
        *("setxattr", "lsetxattr", "fsetxattr", "setxattrat"),
        *("removexattr", "lremovexattr", "fremovexattr", "removexattrat"),
    ),
    "overwrites": ("ftruncate", "fallocate", "fcntl", "pwritev2"),
    "binds": ("bind",),
    "sockets": ("connect", "listen", "sendto", "sendmsg", "sendmmsg"),
}

_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_X32_BIT = 0x40000000
_NAMESPACES = (
    syscalls.CLONE_NEWNS
    | syscalls.CLONE_NEWCGROUP
    | syscalls.CLONE_NEWUTS
    | syscalls.CLONE_NEWIPC
    | syscalls.CLONE_NEWUSER
    | syscalls.CLONE_NEWPID
    | syscalls.CLONE_NEWNET
)
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR = 0x40086602, 0x401C5820
_SET_MODE_FILTER, _FLAG_NEW_LISTENER = 1, 8
_FLAG_WAIT_KILLABLE_RECV = 32  # once a hold is received, no handler can make the task leave it
# The same on both architectures.
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_RWF_NOAPPEND = 0x20
_SOCK_TYPE_MASK = 0xF
# A source route sends packets to an address other than the one that was judged.
_IPV6_ROUTING = (5, 6, 57)  # IPV6_2292RTHDR, IPV6_2292PKTOPTIONS, IPV6_RTHDR

_LOAD, _AND, _JEQ, _JGE, _JSET, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16

Code = list[tuple[int, int, int, int]]  # operation, skip if true, skip if false, operand

_ALLOW: Code = [(_RETURN, 0, 0, 0x7FFF0000)]
_EPERM: Code = [(_RETURN, 0, 0, 0x50000 | errno.EPERM)]
_ENOSYS: Code = [(_RETURN, 0, 0, 0x50000 | errno.ENOSYS)]
_HOLD: Code = [(_RETURN, 0, 0, 0x7FC00000)]


def program(machine: str, holds: Collection[str] = ()) -> Code:
    """The filter as classic BPF.

    It reads no argument before it has matched a number. The kernel can then prove that the other
    syscalls are always allowed, and skips the filter for them.
    """
    bodies = dict.fromkeys(ABSENT, _ENOSYS) | dict.fromkeys(REFUSED, _EPERM)
    code: Code = [(_LOAD, 0, 0, _ARCH_AT), (_JEQ, 1, 0, _AUDIT_ARCH[machine]), *_EPERM]
    code += [(_LOAD, 0, 0, _NUMBER_AT), (_JGE, 0, 1, _X32_BIT), *_EPERM]
    old, common = KNOWN[machine]
    code += [(_JGE, 0, 1, common.stop), *_ENOSYS]
    code += [(_JGE, 2, 0, common.start), (_JGE, 0, 1, old.stop), *_ENOSYS]
    for name, body in (_held(holds) | _by_argument("attributes" in holds) | bodies).items():
        number = syscalls.number(name, machine)
        if number is not None:
            code += _when(number, body)
    return code + _ALLOW


def verdict(code: Code, arch: int, number: int, arguments: Sequence[int]) -> int:
    """What the kernel would get from the filter."""
    data = struct.pack(f"II8x{len(arguments)}Q", number, arch, *arguments)
    at = value = 0
    while True:
        operation, if_true, if_false, operand = code[at]
        at += 1
        if operation == _RETURN:
            return operand
        if operation == _LOAD:
            (value,) = struct.unpack_from("I", data, operand)
        elif operation == _AND:
            value &= operand
        else:
            tests = {_JEQ: value == operand, _JGE: value >= operand, _JSET: value & operand}
            at += if_true if tests[operation] else if_false


def error_for(number: int, arguments: Sequence[int]) -> int:
    """The errno that every run's filter gives this syscall, or 0."""
    machine = syscalls.machine()
    return verdict(_with_no_holds(machine), _AUDIT_ARCH[machine], number, arguments) & 0xFFFF


def is_tampering(name: str, arguments: Sequence[int]) -> bool:
    """Of a syscall that the filter has refused."""
    is_typing = name == "ioctl" and arguments[1] & 0xFFFFFFFF == _TIOCSTI
    return is_typing or name in (*TAMPERING, "unshare")


_with_no_holds = functools.cache(program)


def install(holds: Collection[str] = ()) -> int:
    """Bind the calling thread and all that it starts. Needs `no_new_privs`.

    With holds, it gives the descriptor on which they arrive.
    """
    return _install(program(syscalls.machine(), holds), bool(holds))


def try_listener() -> int:
    """Uses up the calling thread's one listener. Raises OSError where a filter above has it."""
    return _install(_ALLOW, True)


def _install(code: Code, listens: bool) -> int:
    packed = b"".join(struct.pack("HBBI", *instruction) for instruction in code)
    buffer = ctypes.create_string_buffer(packed, len(packed))
    header = struct.pack("HP", len(code), ctypes.addressof(buffer))
    flags = _FLAG_NEW_LISTENER | _FLAG_WAIT_KILLABLE_RECV if listens else 0
    return syscalls.syscall("seccomp", _SET_MODE_FILTER, flags, header)


def _held(holds: Collection[str]) -> dict[str, Code]:
    """Opens come first, as the filter is run for each."""
    held = {name: _HOLD for kind, names in HOLDS.items() if kind in holds for name in names}
    if "writes" in holds:
        by_flags = _HOLD if "reads" in holds else [(_JSET, 0, 1, _WRITING), *_HOLD, *_ALLOW]
        for name, index in (("open", 1), ("openat", 2)):
            held[name] = [*_argument(index), (_JSET, 0, 1, os.O_PATH), *_ALLOW, *by_flags]
    if "sockets" in holds:
        held["sendto"] = [*_argument(5), *_when(0, _ALLOW), *_HOLD]
    if "overwrites" in holds:
        drops_append = [*_argument(2), (_JSET, 0, 1, os.O_APPEND), *_ALLOW, *_HOLD]
        held["fcntl"] = [*_argument(1), *_when(fcntl.F_SETFL, drops_append), *_ALLOW]
        held["pwritev2"] = [*_argument(5), (_JSET, 0, 1, _RWF_NOAPPEND), *_HOLD, *_ALLOW]
    if holds:
        held["landlock_restrict_self"] = [*_argument(2), *_when(OWN_RULESET, _ALLOW), *_HOLD]
    return held


def _by_argument(holds_attributes: bool) -> dict[str, Code]:
    changes = (_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR) if holds_attributes else ()
    internet = [
        *_argument(1),
        (_AND, 0, 0, _SOCK_TYPE_MASK),
        *_when(socket.SOCK_STREAM, _only(2, 0, socket.IPPROTO_TCP)),
        *_when(socket.SOCK_DGRAM, _only(2, 0, socket.IPPROTO_UDP)),
        *_EPERM,
    ]
    return {
        "ioctl": [
            *_argument(1),
            *(step for request in changes for step in _when(request, _HOLD)),
            *_all_but(1, _TIOCSTI, _TIOCLINUX, *REFUSED_IOCTLS.values()),
        ],
        "clone": _without(0, _NAMESPACES),  # here CLONE_NEWTIME's bit is part of the exit signal
        "socket": [
            *_argument(0),
            *_when(socket.AF_UNIX, _ALLOW),
            *_when(socket.AF_INET, internet),
            *_when(socket.AF_INET6, internet),
            *_when(socket.AF_NETLINK, _only(2, socket.NETLINK_ROUTE)),
            *_EPERM,
        ],
        "setsockopt": [
            *_argument(1),
            *_when(socket.IPPROTO_IP, _all_but(2, socket.IP_OPTIONS)),
            *_when(socket.IPPROTO_IPV6, _all_but(2, *_IPV6_ROUTING)),
            *_ALLOW,
        ],
        "socketpair": _only(0, socket.AF_UNIX),
        "unshare": _without(0, _NAMESPACES | syscalls.CLONE_NEWTIME),
        "seccomp": _without(1, _FLAG_NEW_LISTENER),
    }


def _argument(index: int) -> Code:
    """Load the low half. The kernel ignores or rejects the high half of each argument used here."""
    return [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * index)]


def _when(value: int, body: Code) -> Code:
    return [(_JEQ, 0, len(body), value), *body]


def _only(index: int, *values: int) -> Code:
    return _argument(index) + [step for value in values for step in _when(value, _ALLOW)] + _EPERM


def _all_but(index: int, *values: int) -> Code:
    return _argument(index) + [step for value in values for step in _when(value, _EPERM)] + _ALLOW


def _without(index: int, bits: int) -> Code:
    return [*_argument(index), (_JSET, 0, 1, bits), *_EPERM, *_ALLOW]
