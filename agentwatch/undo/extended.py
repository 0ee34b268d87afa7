"""The extended attributes of a file that is deleted, ACLs among them, as a step holds them."""

import errno
import os

from agentwatch.undo.steps import Loss

_LARGEST = 0xFFFF  # what a journal's record takes
_LABEL = "security.selinux"  # every file has one, and a new file gets its own
_BY_THE_OWNER = ("user.", "system.")


def read(path: str | bytes) -> bytes:
    """A line for each, with its name and its value in hex. Empty if there are none."""
    names = _names(path)
    lines = (f"{os.fsencode(name).hex()}={os.getxattr(path, name).hex()}\n" for name in names)
    return "".join(lines).encode()


def acls(path: str) -> list[str]:
    return [name for name in _names(path) if name.startswith("system.posix_acl_")]


def fitted(packed: bytes) -> bytes:
    """For a journal. In place of too many there is one that cannot be set."""
    return packed if len(packed) <= _LARGEST else b"=\n"


def loss_of(packed: bytes) -> Loss:
    """File capabilities, for one, are not the owner's to set."""
    is_settable = all(name.startswith(_BY_THE_OWNER) for name in _unpacked(packed))
    return Loss.NONE if is_settable else Loss.EXTENDED_ATTRIBUTES


def write(path: str, packed: bytes) -> None:
    """Those that the file's owner may set."""
    for name, value in _unpacked(packed).items():
        if name.startswith(_BY_THE_OWNER):
            os.setxattr(path, name, value)


def _names(path: str | bytes) -> list[str]:
    try:
        return sorted(name for name in os.listxattr(path) if name != _LABEL)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return []


def _unpacked(packed: bytes) -> dict[str, bytes]:
    pairs = (map(bytes.fromhex, line.split("=")) for line in packed.decode().split())
    return {os.fsdecode(name): value for name, value in pairs}
