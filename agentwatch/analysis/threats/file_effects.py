"""Signals from what a run did to files: a mass deletion, and a write that will run later."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentwatch.analysis.threats import runs_later
from agentwatch.core.layout import RUN_ROOT
from agentwatch.core.paths import beneath
from agentwatch.policy.undo_rules import UndoRules
from agentwatch.records import quoting
from agentwatch.records.call import Signal
from agentwatch.records.event import Op

OPS: tuple[Op, ...] = ("write", "delete", "rename", "link", "mkdir", "exec")
KINDS = ("mass_deletion", "runs_later")
MASS = 20  # files and folders

_NAMED = 5  # files that will run later, for one call
_REMEMBERED = 50_000  # paths of each kind
_PROCESSES = 1024
_FOREIGN = 0  # in place of the pid that made a path

_SCRATCH = ("/tmp", "/var/tmp", "/dev", RUN_ROOT)
_PACKAGES = r"node_modules|site-packages|dist-packages|\.?venv|\.tox|\.nox"
_INSTALLED = re.compile(rf"/({_PACKAGES})/")
_REBUILT = re.compile(
    rf"/({_PACKAGES}|build|dist|target|htmlcov|coverage|__pycache__|\.\w*_?cache|\.next"
    r"|[^/]+\.egg-info)(/|\Z)|\.(o|pyc|class)\Z"
)
_COPIERS = ("cp", "mv", "rsync", "tar", "unzip")
# Git's other commands only move between versions that it has.
_GIT_DELETES, _GIT_EDITS = ("clean", "rm"), ("apply", "am", "mv")


@dataclass
class _Tally:
    deleted: set[str] = field(default_factory=set)
    uncounted: int = 0  # deletions beyond those that are remembered
    planted: dict[str, str] = field(default_factory=dict)


class FileEffects:
    """Takes one run's actions that took effect, in order. Calls go by number, 0 being none."""

    def __init__(self, cwd: str, home: str, undo: UndoRules | None) -> None:
        self._cwd, home = cwd, os.path.realpath(home)
        rules = undo or UndoRules(scratch=(*_SCRATCH, home + "/.cache", home + "/.npm"))
        work = (*rules.work, cwd, *([home] if home != "/" else []))
        self._unkept = rules._replace(work=work)
        self._scratch = self._unkept._replace(skip=())
        # Who made a path and all beneath it. The nearest entry above a path holds.
        self._makers: dict[str, int] = {}
        self._gits: dict[int, list[str]] = {}
        self._tallies: dict[int, _Tally] = {}

    def started(self, pid: int, argv: Sequence[str]) -> None:
        self._gits.pop(pid, None)
        if argv and os.path.basename(argv[0]) == "git":
            if len(self._gits) >= _PROCESSES:
                del self._gits[next(iter(self._gits))]
            self._gits[pid] = runs_later.git_subcommand(argv)

    def add(
        self, call: int, pid: int, program: str, op: Op, path: str, new_path: str | None
    ) -> None:
        maker = self._maker(path)
        if op == "delete":
            self._makers.pop(path, None)
            if maker == _FOREIGN and self._is_a_loss(path, pid, program):
                tally = self._tally(call)
                if len(tally.deleted) < _REMEMBERED:
                    tally.deleted.add(path)
                else:
                    tally.uncounted += 1
            return
        if op == "rename" and new_path:
            self._makers.pop(path, None)
            self._note(new_path, maker)
        elif maker == _FOREIGN or (op == "mkdir" and maker != pid):
            self._note(new_path or path, pid)
        path = new_path or path
        if call in self._tallies:
            self._tallies[call].deleted.discard(path)  # it was only replaced
        what = None if op == "mkdir" else runs_later.what_runs(path)
        if what and self._is_planted(path, what, pid, program):
            planted = self._tally(call).planted
            if len(planted) < _REMEMBERED:
                planted[path] = what

    def take(self, call: int) -> list[Signal]:
        """The call's signals, which are then forgotten."""
        tally = self._tallies.pop(call, None)
        if tally is None:
            return []
        found: list[Signal] = []
        if (count := len(tally.deleted) + tally.uncounted) >= MASS:
            folder = os.path.commonpath(tally.deleted)
            detail = f"deleted {count:,} files and folders in {quoting.path(folder, self._cwd)}"
            found.append({"kind": "mass_deletion", "detail": detail})
        details = [
            f"wrote {quoting.path(path, self._cwd)}, {what}"
            for path, what in list(tally.planted.items())[:_NAMED]
        ]
        if len(tally.planted) > _NAMED:
            details.append(f"wrote {len(tally.planted) - _NAMED:,} more such files")
        return found + [{"kind": "runs_later", "detail": detail} for detail in details]

    def _tally(self, call: int) -> _Tally:
        if call not in self._tallies:
            self._tallies[call] = _Tally()
        return self._tallies[call]

    def _maker(self, path: str) -> int:
        makers = self._makers
        while path and path not in makers:
            path = path.rpartition("/")[0]
        return makers.get(path, _FOREIGN)

    def _note(self, path: str, maker: int) -> None:
        if len(self._makers) >= _REMEMBERED:
            self._makers = dict(list(self._makers.items())[_REMEMBERED // 10 :])
        self._makers[path] = maker

    def _in_project(self, path: str) -> str:
        """Without the working folder, which may itself lie in one called `build`."""
        return path[len(self._cwd.rstrip("/")) :] if beneath(path, self._cwd) else path

    def _git(self, pid: int, program: str) -> list[str] | None:
        """None unless the process is git."""
        return (self._gits.get(pid) or [""]) if program.endswith("/git") else None

    def _is_a_loss(self, path: str, pid: int, program: str) -> bool:
        if (git := self._git(pid, program)) and (git[0] not in _GIT_DELETES or "/.git/" in path):
            return False
        if not path.startswith("/") or _REBUILT.search(self._in_project(path)):
            return False
        return not self._unkept.skips(os.fsencode(path))

    def _is_planted(self, path: str, what: str, pid: int, program: str) -> bool:
        if _INSTALLED.search(self._in_project(path)) or self._scratch.skips(os.fsencode(path)):
            return False
        if git := self._git(pid, program):
            if what == runs_later.GIT_CONFIGURATION and runs_later.sets_a_program(git):
                return True
            return git[0] in _GIT_EDITS or ".git/hooks/" in path
        # A copy of a whole project brings nothing new.
        project = path.rpartition("/." if "/." in path else "/")[0]
        return not (os.path.basename(program) in _COPIERS and self._maker(project) == pid)
