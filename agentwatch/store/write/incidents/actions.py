"""What operators do, on its way into the chain."""

import time
from collections.abc import Mapping
from typing import Any

from agentwatch.records.operator import OperatorVerb
from agentwatch.store import rows, schema
from agentwatch.store.chain import Chain


def action_record(
    action: OperatorVerb,
    target: str,
    user: str,
    why: str | None,
    *,
    run: int | None,
    call: int | None = None,
    when: int | None = None,
    **more: object,
) -> tuple[str, dict[str, Any]]:
    """For `Journal.add(*record)`. `run` and `call` are the daemon's numbers."""
    fields = {"run": run, "call": call, "action": action, "target": target, "user": user}
    return "action", {**fields, "why": why, "time": when or time.time_ns(), **more}


def add_action(chain: Chain, fields: Mapping[str, Any]) -> None:
    """One that the chain has already is left out, so that a new daemon may offer it again."""
    known = "SELECT 1 FROM action_rows WHERE run IS ? AND time = ? AND action = ?"
    if not chain.db.execute(known, (fields["run"], fields["time"], fields["action"])).fetchall():
        columns = schema.newest().tables["action_rows"].columns
        chain.add("action_rows", rows.from_fields(columns, dict(fields)))
