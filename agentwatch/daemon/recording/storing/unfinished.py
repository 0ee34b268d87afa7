"""The stored records that later ones still refer to, kept for a store that has to start afresh."""

import time
from collections.abc import Mapping
from typing import Any

from agentwatch.daemon.state.live import LiveRun
from agentwatch.store.write.writer import Records, Writer

_Record = tuple[str, Mapping[str, Any]]
_POLICIES_KEPT = 1024


class OpenRecords:
    def __init__(self, writer: Writer) -> None:
        self._policies: dict[str, _Record] = {}
        self._runs: dict[int, list[_Record]] = {}
        self._calls: dict[int, list[_Record]] = {}
        self._ended: set[int] = set()  # calls, whose processes may live on
        for run in writer.open_runs():
            self.note([("policy", each) for each in writer.policies(run["policy_sha256"])])
            self.note([("run_start", _as_given(run))])
        for no in (*self._runs, None):
            self.note([("call_begin", _as_given(call)) for call in writer.open_calls(no)])

    def note(self, records: Records) -> None:
        for record in records:
            kind, fields = record
            if kind == "call_begin":
                self._calls[fields["no"]] = [record]
            elif kind == "call_end" and fields["no"] in self._calls:
                self._calls[fields["no"]].append(record)
                self._ended.add(fields["no"])
            elif kind == "approval":
                self._calls.get(fields["call"], []).append(record)
            elif kind == "run_start":
                self._runs[fields["no"]] = [record]
            elif kind == "run_reload":
                self._runs.get(fields["run"], []).append(record)
            elif kind == "run_end":
                self._runs.pop(fields["no"], None)
            elif kind == "policy":
                self._policies.pop(fields["sha256"], None)
                self._policies[fields["sha256"]] = record
                if len(self._policies) > _POLICIES_KEPT:
                    del self._policies[next(iter(self._policies))]

    def run_of(self, call: int) -> int | None:
        run: int | None = self._calls[call][0][1]["run"] if call in self._calls else None
        return run

    def let_go(self, runs: Mapping[int, LiveRun]) -> list[int]:
        """Of the ended calls that can have no more events. Gives their numbers."""
        gone = []
        for no in list(self._ended):
            run = runs.get(self.run_of(no) or 0)
            if not run or no not in run.calls:
                self._ended.remove(no)
                del self._calls[no]
                gone.append(no)
        return gone

    def again(self, cause: str) -> list[_Record]:
        """All of them, with a gap in each run."""
        records = [*self._policies.values()]
        for group in (*self._runs.values(), *self._calls.values()):
            records += group
        for run in self._runs:
            calls = [no for no in self._calls if self.run_of(no) == run]
            gap = {"run": run, "calls": calls, "time": time.time_ns(), "cause": cause}
            records.append(("gap", gap))
        return records


def _as_given(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name not in ("seq", "fulfils")}
