"""An action that waits for a person, as the daemon lists it among the approvals."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from agentwatch.records import quoting


class WaitingAction(NamedTuple):
    id: str
    run: str
    call: str | None  # with `tool`, None outside calls
    tool: str | None
    op: str
    path: str
    new_path: str | None
    program: str | None
    waiting: int  # how many tasks get this one answer
    since: str
    deadline: str

    @classmethod
    def of(cls, listed: Mapping[str, Any]) -> "WaitingAction | None":
        """None where it is a call that waits."""
        return cls._make(map(listed.get, cls._fields)) if "op" in listed else None

    @property
    def asker(self) -> str:
        """It is inert."""
        if self.call is None:
            return "the orchestrator"
        return f"{quoting.name(self.tool)} [{quoting.name(self.call)}]"

    def target(self, cwd: str | None = None) -> str:
        """It is inert."""
        paths = (self.path, self.new_path)
        return " -> ".join(quoting.path(path, cwd) for path in paths if path is not None)

    def deed(self) -> str:
        """The op and its paths, then who attempts it. It is inert."""
        notes = [f"by {quoting.path(self.program)}"] if self.program else []
        notes += [f"{self.waiting:,} times"] if self.waiting > 1 else []
        return f"{self.op} {self.target()}" + (f"  ({', '.join(notes)})" if notes else "")
