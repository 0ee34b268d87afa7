"""What makes two incidents the same: the tool, and what it did."""

import json
import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from agentwatch.records.event import Event
from agentwatch.store.write.event_row import EventRow

_PROCESS_FOLDER = re.compile(r"^/proc/\d+(/task/\d+)?(?=/|$)")


def digest(*parts: object) -> str:
    return sha256(json.dumps(parts).encode("ascii")).hexdigest()[:32]


def of_breach(tool: str | None, event: EventRow) -> str:
    kind = event.kind
    took_effect = kind.outcome == "ok" or (kind.outcome == "killed" and not kind.prevented)
    return _of_deed(tool, kind.op, took_effect, event.path, event.extra or {})


def of_stored_breach(event: Event) -> str:
    return _of_deed(event.tool, event.op, event.took_effect, event.path, event.to_json())


def _of_deed(
    tool: str | None, op: str, took_effect: bool, path: str | None, extra: Mapping[str, Any]
) -> str:
    """A breach that took effect is no repeat of one that was stopped."""
    paths = [
        _lasting(path, extra.get("temporary")),
        _lasting(extra.get("new_path"), extra.get("new_temporary")),
    ]
    peer = [extra.get("host") or extra.get("address"), extra.get("port")]
    details = [extra.get(name) for name in ("argv", "syscall", "attempted")]
    if url := extra.get("url"):
        details += [extra.get("method"), url.partition("?")[0], extra.get("withheld")]
    return digest("breach", tool, op, took_effect, paths, peer, details)


def of_block(tool: str | None, reason: str | None) -> str:
    return digest("block", tool, reason)


def of_alert(tool: str | None, rule: str, severity: str, key: str) -> str:
    return digest("alert", tool, rule, severity, key)


def _lasting(path: str | None, temporary: str | None) -> str | None:
    """The path without what differs each time: a pid, or the name of the run's temporary file."""
    return temporary or (path and _PROCESS_FOLDER.sub("/proc/*", path))
