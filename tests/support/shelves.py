"""Shelves of made-up steps, with no warden."""

import hashlib
import itertools
import os
import stat
from pathlib import Path

from agentwatch.undo.keeping import journal
from agentwatch.undo.keeping.shelves import EMPTY, Shelf
from agentwatch.undo.steps import FileState, Loss, Step, StepKind
from tests.support import records

_inodes = itertools.count(1000)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class MadeUpShelf(Shelf):
    def __init__(self, layout, name):
        super().__init__(layout, name)
        self.create()

    def log(self, kind, path=b"", before=None, after=None, other=b"", call=0, loss=Loss.NONE):
        time = records.START + 2 * records.SECOND
        calls = () if kind == "END" else (call,)
        step = Step(StepKind[kind], time, calls, os.fsencode(path), before, after, other, loss)
        with open(self.journal, "ab") as file:
            file.write(journal.pack(step))

    def kept(self, content: bytes, inode=None) -> FileState:
        Path(self.incoming, sha256(content)).write_bytes(content)
        status = (stat.S_IFREG | 0o644, 0, 0, 1, 1, inode or next(_inodes), len(content), 0)
        return FileState(*status, sha256(content))

    def delete(self, path, content, call=0):
        self.log("DELETE", path, self.kept(content), call=call)

    def write(self, path, old, new, call=0):
        """With `old` None, the file is made."""
        after = self.kept(new)
        if old is None:
            before = after._replace(size=0, sha256=EMPTY)
            self.log("CREATE", path, None, before, call=call)
        else:
            before = self.kept(old, after.inode)
        self.log("OPEN", path, before, call=call)
        self.log("WRITE", path, before, after, call=call)
