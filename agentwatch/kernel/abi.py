"""The Python side of `ebpf/abi.h`. A test compiles the two against each other."""

import ctypes
import hashlib
import socket
import struct
from ctypes import c_uint32, c_uint64
from typing import NamedTuple, get_args

from agentwatch.records.values import Op, Outcome

ABI_VERSION = 2
# A daemon adopts these too. Version 1 has no judge for wardens, and one ring for all runs.
ADOPTABLE = (1, ABI_VERSION)

MAX_RUNS = 256
MAX_CALLS = 16384
MAX_DEPTH = 8
ARENA_CELLS = 1 << 23
RING_BYTES = 1 << 23
WAKE_AT = RING_BYTES // 8
FREEZE_AT = RING_BYTES // 8 * 3
WORK_TRIES = 32
NO_SUCH_CALL = 0xFFFFFFFF

ENGINES = ("tracepoint", "lsm", "fmod_ret", "bcc")
RESPONSES = ("deny", "kill", "kill_call", "kill_run")
# The kernel's numbers are their places in these.
OPS: tuple[Op, ...] = tuple(op for op in get_args(Op) if op != "http")
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
# By an OP_TAMPER event's number. Only version 1's programs send any but the first.
TAMPER_SYSCALLS = (
    *("foreign ABI", "bpf", "mount", "umount2", "pivot_root", "open_tree", "move_mount", "fsopen"),
    *("mount_setattr", "unshare", "setns", "ptrace", "process_vm_readv", "process_vm_writev"),
    *("pidfd_getfd", "open_by_handle_at", "init_module", "finit_module", "chroot"),
)

STARTING, RUNNING, KILLED, RELEASED = range(4)
UNKNOWN_LEVEL = 0xFFFFFFFF
LITERAL_FILE, LITERAL_TREE, LITERAL_TARGET = range(3)

E_BREACH = 1 << 0
E_FORBIDDEN = 1 << 1
E_PREVENTED = 1 << 2
E_TYPED = 1 << 3
E_CUT = 1 << 4
E_RESIDUAL = 1 << 5
E_ADDRESS = 1 << 6
E_BY_INODE = 1 << 7
E_BY_LABEL = 1 << 8
E_REUSED = 1 << 9
E_FREE = 1 << 10
E_PSEUDO = 1 << 11
E_CLEARED = 1 << 12
E_FOLLOWS = 1 << 13
E_SCRIPT = 1 << 14
E_SYMLINK = 1 << 15
E_SPARED = 1 << 16
E_SECOND = 1 << 17
E_NO_ARGS = 1 << 18
E_KILL_CALL = 1 << 19
E_KILL_RUN = 1 << 20
E_ASKED = 1 << 21
E_TEMPORARY = 1 << 22
E_SECOND_TEMPORARY = 1 << 23
E_UNSEEN = 1 << 24
E_FOLDER = 1 << 25


def _fields(*groups: tuple[type, str]) -> list[tuple[str, type]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class EngineSettings(ctypes.Structure):
    _fields_ = _fields(
        (c_uint64, "cgroup_levels instance"),
        (c_uint32, "daemon_pid not_public not_public_count version engine pid_namespace"),
        (c_uint32, "pid_level unused"),
    )


class RunEntry(ctypes.Structure):
    _fields_ = _fields(
        (c_uint32, "no policy state tasks"),
        (c_uint64, "lost unplaced_labels"),
        (c_uint32, "nested pid_level main_pid dns_port labelled connected"),
        (c_uint32, "continued interrupted"),
    )


class AttachmentEntry(ctypes.Structure):
    _fields_ = _fields((c_uint32, "run overflowed foreign unused"), (c_uint64, "since network"))


class CallEntry(ctypes.Structure):
    _fields_ = _fields(
        (c_uint32, "no run"),
        (c_uint64, "secret"),
        (c_uint32, "profile literals literal_count limit_slot limit_no depth sealed killed"),
        (c_uint64, "labels refuses"),
        (c_uint32, "troubles unstarted"),
    )


class Task(NamedTuple):
    run_slot: int
    run: int
    call_slot: int
    call: int
    seal_slot: int
    seal: int
    pid: int
    tid: int
    ppid: int
    inner_tid: int
    server: int
    flags: int
    program: int


class RawAction(NamedTuple):
    """The part of an event that a thread's events mostly share."""

    program: int
    labels: int
    run: int
    call: int
    judge: int
    generation: int
    pid: int
    tid: int
    ppid: int
    flags: int
    error: int
    number: int
    op: int
    outcome: int


TASK = "12IQ40x"
ACTION = struct.Struct("QQ9IHBB")
EVENT_HEAD = struct.Struct("QQII")  # time, inode, device, path_size; then ACTION, then the text
SIEVE_BITS = 4096
POLICY = struct.Struct("13I")
PROFILE = struct.Struct("=5IQ33I")
TARGET = struct.Struct("4I16s16s")
LITERAL = struct.Struct("4I")
FILE_KEY = "IIIxxxxQ"
KNOWN_FILE = "QQQIxxxx"
FILE_LABELS = "QIxxxx"
ASKER = "Q4I"
CONNECTION = "32xI4x"  # only its run
HOST_KEY = "I16s8s"

_MAPPED = bytes(10) + b"\xff\xff"


def pack_address(text: str) -> bytes:
    if ":" in text:
        return socket.inet_pton(socket.AF_INET6, text.partition("%")[0])
    return _MAPPED + socket.inet_pton(socket.AF_INET, text)


def unpack_address(packed: bytes) -> str:
    if packed.startswith(_MAPPED):
        return socket.inet_ntop(socket.AF_INET, packed[12:])
    return socket.inet_ntop(socket.AF_INET6, packed)


def host_id(pattern: str) -> bytes:
    """A name, or `*.name`, as the kernel's tables know it."""
    return hashlib.blake2b(pattern.encode("utf-8", "surrogateescape"), digest_size=8).digest()


def device_number(st_dev: int) -> int:
    """`stat` and the kernel's own structures pack major and minor differently."""
    return (st_dev >> 8 & 0xFFF) << 20 | st_dev & 0xFF | st_dev >> 12 & 0xFFF00


def program_hash(path: bytes) -> int:
    """FNV-1a, as in `ebpf/exec.bpf.c`."""
    value = 0xCBF29CE484222325
    for byte in path:
        value = (value ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    return value
