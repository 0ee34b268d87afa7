"""A zip archive of one module. `zipfile` is too slow to import at the start of every run."""

import binascii
import marshal
import struct
from importlib.util import MAGIC_NUMBER

_VERSION = 20
_JANUARY_1980 = 0x21
_NOT_CHECKED = struct.pack("<I8x", 1)  # against its source; see PEP 552


def of_one(name: str, source: bytes) -> bytes:
    """With bytecode, or each Python would compile it twice. Another version takes the source."""
    code = marshal.dumps(compile(source, name, "exec", dont_inherit=True))
    files = {name: source, name + "c": MAGIC_NUMBER + _NOT_CHECKED + code}
    entries = index = b""
    for each, content in files.items():
        label, size, check = each.encode("ascii"), len(content), binascii.crc32(content)
        details = struct.pack(
            "<5H3I2H", _VERSION, 0, 0, 0, _JANUARY_1980, check, size, size, len(label), 0
        )
        place = struct.pack("<10xI", len(entries))
        index += b"PK\1\2" + struct.pack("<H", _VERSION) + details + place + label
        entries += b"PK\3\4" + details + label + content
    end = struct.pack("<4H2IH", 0, 0, len(files), len(files), len(index), len(entries), 0)
    return entries + index + b"PK\5\6" + end
