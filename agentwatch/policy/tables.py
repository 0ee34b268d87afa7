"""What the compiler hands to the kernel. `ebpf/match.h` reads these formats.

An automaton is a DFA as native-endian u32 cells. Cells 0-255 give each byte's column (1 and up).
Rows follow, the start state's first. A row's cell 0 holds its `Bit`s, and cell `column` the
offset of the next state's row from the start of the automaton. The verdict on a subject is the
OR of the bits of the states that it ends in.
"""

from dataclasses import dataclass
from enum import IntEnum, IntFlag
from ipaddress import IPv6Network

START = 256
MAX_AUTOMATA = 16  # for paths and for argument lists, each, in one profile
MAX_TARGETS = 4096  # in one profile
MAX_CELLS = 6 << 20  # in all distinct automata of one policy
MAX_LITERALS = 32  # grants from the arguments of one call
MAX_FORBIDDING_SCOPES = 64  # scopes whose forbidden files are known by inode


class Bit(IntFlag):
    """Implications are spelled out by the compiler: the kernel tests one pair of bits per verb."""

    ALLOW_READ = 1 << 0
    ALLOW_WRITE = 1 << 1
    ALLOW_EXEC = 1 << 2
    ALLOW_CONNECT = 1 << 3
    ALLOW_LISTEN = 1 << 4
    FORBID_READ = 1 << 8
    FORBID_WRITE = 1 << 9
    FORBID_EXEC = 1 << 10
    FORBID_CONNECT = 1 << 11
    FORBID_LISTEN = 1 << 12
    CHILDREN = 1 << 16  # this program may start any other that is not forbidden
    FOLDER_WRITE = 1 << 17  # ALLOW_READ and ALLOW_WRITE, if the subject is a folder
    FILE_FORBID_READ = 1 << 18  # these two hold unless it is one
    FILE_FORBID_WRITE = 1 << 19
    MAY_FORBID = 1 << 30  # argument automata: more input could still reach FORBID_EXEC
    FINAL = 1 << 31  # every transition leads back here, so the walk may stop


class TargetKind(IntEnum):
    NETWORK = 0  # `any` and `loopback` are networks too
    HOST = 1
    SELF = 2
    PUBLIC = 3  # outside every network of `NOT_PUBLIC`, and not one of the machine's own


@dataclass(frozen=True)
class Target:
    """IPv4 is held as IPv4-mapped IPv6."""

    kind: TargetKind
    bits: int
    ports: tuple[int, int] = (0, 65535)
    network: IPv6Network | None = None
    host: str | None = None  # lower-case ASCII without a final dot; `*.name` is any depth beneath


@dataclass(frozen=True)
class Tables:
    """All that the kernel knows of one profile: the scopes that apply together."""

    paths: tuple[bytes, ...]  # subject: an absolute path, or `@name` for an abstract socket
    argvs: tuple[bytes, ...]  # subject: the program's path and each later argument, NUL after each
    targets: tuple[Target, ...]
    scopes: int  # a mask over the scope numbers that `KnownFile` uses


@dataclass(frozen=True)
class PathLiteral:
    """A grant from a call's argument: never read as a pattern."""

    bits: int
    path: str
    tree: bool


@dataclass(frozen=True)
class TargetLiteral:
    """A grant from a URL argument. The address must match `target` and one of `within`."""

    target: Target
    within: tuple[Target, ...]


@dataclass(frozen=True)
class KnownFile:
    """A file that a forbid rule covered at the start, with the scopes that forbid each verb."""

    path: str
    device: int  # st_dev
    inode: int
    generation: int  # FS_IOC_GETVERSION, or 0 where the file system has none
    read: int
    write: int
    exec: int


NOT_PUBLIC = tuple(
    IPv6Network(text)
    for text in (
        "::ffff:0.0.0.0/104",
        "::ffff:10.0.0.0/104",
        "::ffff:100.64.0.0/106",
        "::ffff:127.0.0.0/104",
        "::ffff:169.254.0.0/112",
        "::ffff:172.16.0.0/108",
        "::ffff:192.0.0.0/120",
        "::ffff:192.168.0.0/112",
        "::ffff:198.18.0.0/111",
        "::ffff:224.0.0.0/99",  # multicast, reserved and broadcast
        "::/96",
        "64:ff9b:1::/48",
        "fc00::/7",
        "fe80::/9",  # link-local and site-local
        "ff00::/8",
    )
)
