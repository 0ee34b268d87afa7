"""The record of a call that is past a limit, and so is blocked before the policy sees it."""

import os
import time
from typing import Any

from agentwatch.core.client import PARTY_KEYS
from agentwatch.core.party import Party
from agentwatch.core.tracing import traceparent
from agentwatch.core.wire import Message
from agentwatch.daemon.calls.requests import MAX_NAME
from agentwatch.daemon.sessions import parties, spans
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi

_LONGEST_REASON = 1000
_LOOKED_AT = 4096  # characters of a name, so that no secret is cut before it is masked


def begin_record(
    run: LiveRun, pid: int, task: abi.Task | None, message: Message, reason: str
) -> dict[str, Any]:
    """It has no arguments, as they may be what was too large."""

    def clipped(value: object, most: int = MAX_NAME) -> str | None:
        if not isinstance(value, str):
            return None
        text: str = run.policy.compiled.redact(value[:_LOOKED_AT])
        return text if len(text) <= most else text[: most - 1] + "…"

    given = (message.get(key) for key in PARTY_KEYS)
    names = [v or None if isinstance(v, str) and len(v) <= MAX_NAME else clipped(v) for v in given]
    party = parties.of_call(run, task, Party(*names[:2]), Party(*names[2:]))
    told = traceparent.parse(message.get("traceparent"))
    uid = os.urandom(8).hex()
    is_within = task and task.run == run.no and task.call not in (0, abi.NO_SUCH_CALL)
    return {
        "uid": uid,
        "id": clipped(message.get("id")) or f"call_{uid[:8]}",
        "run": run.no,
        "parent": task.call if task and is_within else None,
        "tool": clipped(message.get("tool")) or "(unknown)",
        "role": clipped(message.get("role")),
        **party._asdict(),
        **spans.fields(spans.parent_of_call(run, task, told)),
        "args": {},
        "decision": "block",
        "reason": clipped(reason, _LONGEST_REASON),
        "policy_sha256": run.policy.compiled.sha256,
        "started": time.time_ns(),
        "pid": pid,
    }
