"""The policy file that is to change: its text, the diff, and saving it as it was encoded."""

import codecs
import contextlib
import difflib
import errno
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from agentwatch.authoring.allow.patching import lines_of
from agentwatch.core.paths import beneath
from agentwatch.core.text import inert
from agentwatch.policy.language import yaml_reader, yaml_writer
from agentwatch.policy.language.load import BUILTIN
from agentwatch.policy.mistakes import PolicyError

_MARK = "\ufeff"


@dataclass(frozen=True)
class PolicySource:
    path: str  # with no symlink in it
    text: str
    stored: bytes | None  # None if the file is yet to be made

    @classmethod
    def read(cls, file: str) -> "PolicySource":
        path = os.path.realpath(file)
        yaml_reader.read(path, file)  # which says what is wrong with it
        stored = Path(path).read_bytes()
        return cls(path, yaml_reader.decode(stored, file), stored)

    @classmethod
    def extending(cls, file: str, base: str) -> "PolicySource":
        path = os.path.realpath(file)
        if not base.startswith(BUILTIN):
            base = os.path.relpath(base, os.path.dirname(path))
        if path.endswith(".json"):
            return cls(path, json.dumps({"version": 1, "extends": [base]}, indent=2) + "\n", None)
        return cls(path, f"version: 1\nextends: {yaml_writer.flow([base])}\n", None)

    @property
    def name(self) -> str:
        return os.path.relpath(self.path) if beneath(self.path, os.getcwd()) else self.path

    def diff(self, text: str) -> str:
        """As `git apply` and `patch -p1` take it, for a file in the current folder."""
        name, mark = inert(self.name.lstrip("/")), _MARK * self._has_mark
        old = [] if self.stored is None else lines_of(mark + self.text)
        names = "/dev/null" if self.stored is None else f"a/{name}", f"b/{name}"
        return "".join(
            line if line.endswith(("\n", "\r")) else line + "\n\\ No newline at end of file\n"
            for line in difflib.unified_diff(old, lines_of(mark + text), *names)
        )

    def save(self, text: str) -> None:
        """All or nothing, and with the file's mode and owner."""
        try:
            folder = os.path.dirname(self.path)
            with tempfile.TemporaryDirectory(prefix=".agentwatch-", dir=folder) as private:
                with open(f"{private}/policy", "xb") as file:
                    file.write((_MARK * self._has_mark + text).encode(self._encoding))
                    file.flush()
                    self._take_over(file.fileno())
                    os.fsync(file.fileno())
                os.replace(file.name, self.path)
        except OSError as error:
            raise PolicyError(f"{self.name}: cannot write the policy: {error.strerror}") from None

    def _take_over(self, new: int) -> None:
        now = Path(self.path).read_bytes() if os.path.lexists(self.path) else None
        if now != self.stored:
            raise PolicyError(f"{self.name}: it changed just now; give the command again")
        if self.stored is None:
            return
        if not os.access(self.path, os.W_OK, effective_ids=True):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        status = os.stat(self.path)
        for owner in (status.st_uid, -1), (-1, status.st_gid):
            with contextlib.suppress(PermissionError):  # only root can give a file away
                os.fchown(new, *owner)
        os.fchmod(new, status.st_mode & 0o777)

    @property
    def _encoding(self) -> str:
        """One that adds no byte order mark by itself."""
        stored = self.stored or b""
        found = json.detect_encoding(stored).removesuffix("-sig")
        if found in ("utf-16", "utf-32"):
            return found + ("-le" if stored.startswith(codecs.BOM_LE) else "-be")
        return found

    @property
    def _has_mark(self) -> bool:
        return (self.stored or b"").startswith(_MARK.encode(self._encoding))
