"""One file's patch, as git writes it."""

import base64
import difflib
import hashlib
import re
import stat
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_CONTEXT = 3
_MATCHED_LINES = 20_000  # more changed lines than these are replaced whole, as matching is slow
_BINARY_LINE = 52
_NEEDS_QUOTES = re.compile(rb'[^ -~]|["\\]')
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class PatchSide(NamedTuple):
    path: bytes  # relative
    mode: int
    data: bytes

    @property
    def git_mode(self) -> bytes:
        if stat.S_ISLNK(self.mode):
            return b"120000"
        return b"100755" if self.mode & stat.S_IXUSR else b"100644"


def patch(old: PatchSide | None, new: PatchSide | None, binary: bool) -> bytes:
    """Empty if git sees no difference."""
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return patch(old, None, binary) + patch(None, new, binary)
    first, second = old or new, new or old
    assert first and second
    before, after = old.data if old else b"", new.data if new else b""
    lines = list(_header(old, new))
    names = quoted(b"a/" + first.path), quoted(b"b/" + second.path)
    sides = names[0] if old else b"/dev/null", names[1] if new else b"/dev/null"
    if before != after and (b"\0" in before or b"\0" in after):
        if binary:
            lines.append(b"index %s..%s\nGIT binary patch\n" % (_object(old), _object(new)))
            lines += (*_literal(after), *_literal(before))
        else:
            lines.append(b"Binary files %s and %s differ\n" % sides)
    elif before != after:
        for mark, side in zip((b"---", b"+++"), sides, strict=True):
            lines.append(b"%s %s%s\n" % (mark, side, b"\t" if b" " in side else b""))
        lines += _hunks(_LINE.findall(before), _LINE.findall(after))
    return b"diff --git %s %s\n" % names + b"".join(lines) if lines else b""


def quoted(path: bytes) -> bytes:
    escaped = _NEEDS_QUOTES.sub(lambda match: b"\\%03o" % match[0][0], path)
    return path if escaped == path else b'"%s"' % escaped


def _header(old: PatchSide | None, new: PatchSide | None) -> Iterator[bytes]:
    if old and new:
        if old.git_mode != new.git_mode:
            yield b"old mode %s\nnew mode %s\n" % (old.git_mode, new.git_mode)
        if old.path != new.path:
            yield b"rename from %s\nrename to %s\n" % (quoted(old.path), quoted(new.path))
    elif old:
        yield b"deleted file mode %s\n" % old.git_mode
    elif new:
        yield b"new file mode %s\n" % new.git_mode


def _object(side: PatchSide | None) -> bytes:
    if side is None:
        return b"0" * 40
    blob = b"blob %d\0%s" % (len(side.data), side.data)
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest().encode()


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data)
    for at in range(0, len(packed), _BINARY_LINE):
        part = packed[at : at + _BINARY_LINE]
        count = ord("A") + len(part) - 1 if len(part) <= 26 else ord("a") + len(part) - 27
        yield b"%c%s\n" % (count, base64.b85encode(part, pad=True))
    yield b"\n"


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for group in _Matcher(old, new).get_grouped_opcodes(_CONTEXT):
        first, last = group[0], group[-1]
        yield b"@@ -%s +%s @@\n" % (_range(first[1], last[2]), _range(first[3], last[4]))
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _marked(b" " if tag == "equal" else b"-", old[old_start:old_end])
            if tag != "equal":
                yield from _marked(b"+", new[new_start:new_end])


class _Matcher(difflib.SequenceMatcher[bytes]):
    """Matches only what lies between a common start and a common end."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, [], [])
        start = _common(old, new)
        end = _common(old[start:][::-1], new[start:][::-1])
        middles = old[start : len(old) - end], new[start : len(new) - end]
        blocks = [(0, 0, start)]
        if max(map(len, middles)) <= _MATCHED_LINES:
            found = difflib.SequenceMatcher(None, *middles).get_matching_blocks()
            blocks += ((start + a, start + b, size) for a, b, size in found)
        blocks.append((len(old) - end, len(new) - end, end))
        self._blocks = [difflib.Match(*block) for block in blocks if block[2]]
        self._blocks.append(difflib.Match(len(old), len(new), 0))

    def get_matching_blocks(self) -> list[difflib.Match]:
        return self._blocks


def _common(one: list[bytes], other: list[bytes]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def _range(start: int, end: int) -> bytes:
    if end - start == 1:
        return b"%d" % end
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")
