"""Gives the orchestrator's events to the calls of a coding agent's own tools."""

import time
from urllib.parse import urlsplit

from agentwatch.core.paths import beneath
from agentwatch.daemon.state.live import InferenceWindow, LiveRun
from agentwatch.policy.bound import GUARD
from agentwatch.policy.judge.actions import FileUse
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge
from agentwatch.store.write.event_row import EventRow
from agentwatch.undo.keeping.claims import claimant

_CHANGES = ("write", "delete", "rename", "link", "mkdir", "attr")
_KEPT_AFTER = 10 * 10**9  # nanoseconds for which a window waits for its last events
_MAX_FORBIDDEN = 64


def attribute(rows: list[EventRow], run: LiveRun) -> None:
    """Changes the rows in place."""
    windows = run.windows
    for at, row in enumerate(rows):
        if row.actor.call or row.actor.run != run.no:
            continue
        now = [w for w in windows if w.began <= row.time and row.time <= (w.ended or row.time)]
        if now and (no := _owner(run, now, row)):
            rows[at] = row._replace(actor=row.actor._replace(call=no))
            if row.kind.verdict == "breach" and row.path and (call := run.calls.get(no)):
                call.note_breach(row.kind.op, row.path, row.kind.rule, row.kind.outcome)


def forget_ended(run: LiveRun) -> None:
    """The caller holds the run's lock."""
    oldest = time.time_ns() - _KEPT_AFTER
    run.windows = [each for each in run.windows if not each.ended or each.ended > oldest]


def _owner(run: LiveRun, windows: list[InferenceWindow], row: EventRow) -> int:
    op, path = row.kind.op, row.path
    if op in _CHANGES and path:
        return claimant([w.claim for w in windows], path, beneath(path, run.machine["cwd"]))
    if op == "read" and path and row.kind.outcome == "ok":
        for window in windows:
            _note_if_forbidden(run, window, path)
    extra = row.extra or {}
    hosts = {extra.get("host"), extra.get("address")} - {None}
    for window in reversed(windows):
        reach = window.reach
        if op == "read" and path and path not in window.forbidden:
            if path in reach.writes or any(beneath(path, root) for root in reach.reads):
                return window.claim.call
        elif op in ("connect", "http") and any(
            urlsplit(url).hostname in hosts for url in reach.urls
        ):
            return window.claim.call
    return 0


def _note_if_forbidden(run: LiveRun, window: InferenceWindow, path: str) -> None:
    call = run.calls.get(window.claim.call)
    if call and len(window.forbidden) < _MAX_FORBIDDEN:
        verdict = judge([Grant(call.profile, call.literals)], FileUse("read", path))
        if verdict.forbidden:
            window.forbidden[path] = verdict.rule
        elif beneath(path, "/proc") and path.endswith("/environ"):  # which has the model's key
            window.forbidden[path] = GUARD
