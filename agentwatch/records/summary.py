"""One-line descriptions of events and incidents."""

import shlex
from collections.abc import Mapping
from typing import Any

from agentwatch.core.text import inert

_TARGET_WIDTH = 120


def target(event: Mapping[str, Any]) -> str:
    """What the event acted on. Pass it through `inert` before it reaches a terminal."""
    if event["op"] == "exit":
        if event.get("signal"):
            return f"signal {event['signal']}"
        return f"status {event['exit_code']}" if "exit_code" in event else ""
    if event["op"] == "exec" and event.get("argv"):
        return shlex.join([event.get("path") or event["argv"][0], *event["argv"][1:]])
    if "new_path" in event:
        return f"{event.get('path')} -> {event['new_path']}"
    if "path" in event:
        return str(event["path"])
    host = event.get("host") or event.get("address")
    if host is None:
        return str(event.get("syscall") or event.get("attempted") or "")
    if event.get("port") is None:
        return str(host)
    return f"[{host}]:{event['port']}" if ":" in host else f"{host}:{event['port']}"


def fate(event: Mapping[str, Any]) -> str:
    """What became of a breach."""
    if event["outcome"] == "killed":
        return "killed" if event["prevented"] else "killed after the effect"
    return {"ok": "not stopped", "failed": "failed by itself"}.get(event["outcome"], "denied")


def incident_id(run: int, call: int) -> str:
    """From the daemon's numbers, which are never used twice in one store."""
    return f"inc-{call}" if call else f"inc-r{run}"


def incident(call: Mapping[str, Any] | None, breach: Mapping[str, Any] | None, count: int) -> str:
    """The line for a call, or for a run's own action, given its leading breach."""
    who = _short(call["tool"]) if call else "the orchestrator"
    parts = []
    if call and call["decision"] == "block":
        parts.append(f"blocked: {_short(call['reason'] or 'no reason given')}")
    if breach:
        more = f", and {count - 1} more" if count > 1 else ""
        parts.append(f"{breach['op']} {_short(target(breach))} ({fate(breach)}){more}")
    return f"{who}: {'; '.join(parts) or 'its breaches were pruned'}"


def _short(text: Any) -> str:
    line = inert(str(text))
    half = _TARGET_WIDTH // 2
    return line if len(line) <= _TARGET_WIDTH else f"{line[:half]}...{line[-half:]}"
