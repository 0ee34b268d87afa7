"""Adds to the end of a call, or of a run, the signals that only its events can raise."""

import logging
from collections.abc import Sequence
from typing import Any

from agentwatch.analysis.threats.file_effects import OPS, FileEffects
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.daemon.state.live import LiveRun
from agentwatch.store.database import QueryError
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.event_row import EventRow

_log = logging.getLogger(__name__)

_Entries = Sequence[tuple[str, dict[str, Any]]]

_OPS = frozenset(OPS)
_RECALLED = 50_000  # events of a run that an earlier daemon has stored
_OVER = -1  # in place of the number of a call whose signals are stored


class EffectSignals:
    """For the recorder's thread. What no open call did counts as the run's own."""

    def __init__(self, runs: dict[int, LiveRun]) -> None:
        self._runs = runs
        self._effects: dict[int, FileEffects] = {}
        self._owners: dict[int, FileEffects] = {}  # by call

    def recall(self, layout: Layout, run: LiveRun) -> None:
        """Catches up with an adopted run, before the recorder starts."""
        effects = self._of_run(run)
        unended = {call.uid: no for no, call in run.calls.items() if call.uid}
        self._owners.update(dict.fromkeys(unended.values(), effects))
        try:
            with Reader(layout) as reader:
                events = list(reader.events(run=run.id, ops=OPS, last=_RECALLED))
        except (AgentwatchError, QueryError) as error:  # its start is still in the journal
            _log.info("run %s has no stored events to raise signals: %s", run.id, error)
            return
        for event in (each.exact() for each in events if each.took_effect and each.path):
            call = unended.get(event.call_uid, _OVER) if event.call_uid else 0
            if event.op == "exec":
                effects.started(event.pid, event.argv or ())
            else:
                path, program = event.path or "", event.program or ""
                effects.add(call, event.pid, program, event.op, path, event.new_path)
        effects.take(_OVER)

    def note(self, begun: _Entries, rows: Sequence[EventRow], ended: _Entries) -> None:
        """Takes one batch of the recorder's, and adds to the fields in `ended`."""
        try:
            self._note(begun, rows, ended)
        except Exception:  # a heuristic must not cost the record
            _log.exception("some events could not be checked for signals")

    def _note(self, begun: _Entries, rows: Sequence[EventRow], ended: _Entries) -> None:
        for kind, fields in begun:
            if kind == "call_begin" and (run := self._runs.get(fields["run"])):
                self._owners[fields["no"]] = self._of_run(run)
        for row in [row for row in rows if row.kind.op in _OPS]:
            self._add(row)
        for kind, fields in ended:
            no = fields["no"]
            if kind == "call_end":
                effects = self._owners.pop(no, None)
                found = effects.take(no) if effects else []
            else:
                effects = self._effects.pop(no, None)
                found = effects.take(0) if effects else []
            if found:
                fields["signals"] = [*(fields.get("signals") or ()), *found]

    def _add(self, row: EventRow) -> None:
        actor, kind, extra = row.actor, row.kind, row.extra or {}
        run = self._runs.get(actor.run)
        took_effect = kind.outcome == "ok" or (kind.outcome == "killed" and not kind.prevented)
        if not (run and row.path and took_effect):
            return
        if kind.op == "exec":
            self._of_run(run).started(actor.pid, extra.get("argv", ()))
        else:
            call = actor.call if actor.call in self._owners else 0
            self._of_run(run).add(
                call, actor.pid, actor.program or "", kind.op, row.path, extra.get("new_path")
            )

    def _of_run(self, run: LiveRun) -> FileEffects:
        if run.no not in self._effects:
            bound = run.policy.compiled.bound
            self._effects[run.no] = FileEffects(bound.cwd, bound.home, bound.undo)
        return self._effects[run.no]
