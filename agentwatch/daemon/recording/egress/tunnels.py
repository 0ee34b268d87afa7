"""Puts on record the destinations that clients name to a proxy. The kernel sees only the proxy."""

import time
from typing import Any

from agentwatch.daemon.recording.egress import requests
from agentwatch.daemon.recording.egress.requests import RequestSender
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.policy.judge.profile import Verdict
from agentwatch.records.event import Outcome
from agentwatch.store.write.event_row import EventRow, Extra

KIND = "tunnel"


def record(
    journal: Journal, run: LiveRun, who: RequestSender, place: Extra, verdict: Verdict, end: Outcome
) -> None:
    """Raises AgentwatchError if it cannot."""
    fields = {
        "time": time.time_ns(),
        "run": run.no,
        **who._asdict(),
        "call": 0 if who.call == abi.NO_SUCH_CALL else who.call,
        "allowed": verdict.allowed,
        "rule": verdict.rule,
        "outcome": end,
        "extra": place,
    }
    journal.add(KIND, fields, must=True)


def row(fields: dict[str, Any], run: LiveRun | None) -> EventRow:
    found = requests.row(fields, run)
    prevented = None if fields["allowed"] else fields["outcome"] != "ok"
    return found._replace(kind=found.kind._replace(op="connect", prevented=prevented))
