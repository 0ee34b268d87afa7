"""What alert rules look at, and what they find."""

import os
from typing import Any, NamedTuple

from agentwatch.policy.bound import BoundAlert
from agentwatch.records import quoting, times
from agentwatch.records.outcomes import host_port
from agentwatch.store.write.event_row import Actor, EventRow

_LONGEST_COMMAND = 200
_DID = {
    "read": "read",
    "write": "changed",
    "delete": "deleted",
    "exec": "ran",
    "connect": "connected to",
    "listen": "listened on",
    "send": "sent data to",
}


class Sighting(NamedTuple):
    """One action, under the verb that a rule would name it by."""

    time: int
    actor: Actor
    verb: str
    path: str | None = None
    argv: tuple[str, ...] = ()
    address: str | None = None
    port: int | None = None
    host: str | None = None
    signal: str | None = None
    detail: str | None = None

    @property
    def program(self) -> str:
        return os.path.basename(self.actor.program or "")

    @property
    def destination(self) -> str:
        return host_port(self.host or self.address or "", self.port)

    @property
    def subject(self) -> str:
        """What it has in common with a repeat of itself."""
        return self.signal or (self.destination if self.port else self.path or "")

    def words(self, cwd: str) -> str:
        if self.signal:
            return quoting.clipped(self.detail or self.signal)
        path = quoting.path(self.path or "", cwd)
        if self.verb == "run_download":
            what = path if self.path else "a script"
            return f"ran {what}, fetched from {quoting.clipped(self.destination)}"
        if self.argv:
            return "ran " + quoting.clipped(quoting.command(self.argv), _LONGEST_COMMAND)
        return f"{_DID[self.verb]} {quoting.clipped(self.destination) if self.port else path}"

    def to_json(self, cwd: str) -> dict[str, Any]:
        fields = {"op": self.verb, "time": times.show(self.time), "pid": self.actor.pid}
        fields |= {"what": self.words(cwd), "program": self.actor.program, "argv": list(self.argv)}
        for name in ("path", "address", "port", "host", "signal", "detail"):
            fields[name] = getattr(self, name)
        return {name: value for name, value in fields.items() if value}


def of_address(row: EventRow, verb: str) -> Sighting:
    extra = row.extra or {}
    address, port, host = extra.get("address"), extra.get("port"), extra.get("host")
    return Sighting(row.time, row.actor, verb, address=address, port=port, host=host)


def took_effect(row: EventRow) -> bool:
    return row.kind.outcome == "ok" or (row.kind.outcome == "killed" and not row.kind.prevented)


class RaisedAlert(NamedTuple):
    rule: BoundAlert
    steps: tuple[Sighting, ...]  # what `after` named, any read of a copy of it, and `then`

    @property
    def call(self) -> int:
        return self.steps[-1].actor.call

    def summary(self, cwd: str) -> str:
        words = [step.words(cwd) for step in self.steps]
        if self.steps[1:-1]:
            joint = " and its copy " if self.steps[0].path else "; read its copy "
            words[:2] = [words[0] + joint + quoting.path(self.steps[1].path or "", cwd)]
        return ", then ".join(words)

    def evidence(self, cwd: str) -> list[dict[str, Any]]:
        return [step.to_json(cwd) for step in self.steps]

    @property
    def key(self) -> str:
        """Alerts with the same one are repeats. The name of a copy does not count."""
        return f"{self.steps[0].subject}\0{self.steps[-1].subject}"
