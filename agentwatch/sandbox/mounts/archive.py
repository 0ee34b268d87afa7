"""A zip archive of one file. `zipfile` is too slow to import at the start of every run."""

import binascii
import struct

_VERSION = 20
_JANUARY_1980 = 0x21


def of_one(name: str, content: bytes) -> bytes:
    label, size = name.encode("ascii"), len(content)
    details = struct.pack(
        "<5H3I2H",
        _VERSION,
        0,
        0,
        0,
        _JANUARY_1980,
        binascii.crc32(content),
        size,
        size,
        len(label),
        0,
    )
    entry = b"PK\3\4" + details + label + content
    index = b"PK\1\2" + struct.pack("<H", _VERSION) + details + bytes(14) + label
    return entry + index + b"PK\5\6" + struct.pack("<4H2IH", 0, 0, 1, 1, len(index), len(entry), 0)
