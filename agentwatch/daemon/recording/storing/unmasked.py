"""What the next daemon must know of an open call and cannot read in the store, as it is masked."""

import contextlib
import json
import os
from collections.abc import Mapping
from typing import Any

from agentwatch.core.layout import Layout

_JUDGED_BY = ("tool", "role", "grants", "id", "session", "user")


def keep(
    layout: Layout, run_id: str, exact: Mapping[str, Any], masked: Mapping[str, Any]
) -> str | None:
    """The file to remove at the call's end, if it needs one."""
    fields = {name: exact[name] for name in _JUDGED_BY if exact.get(name) != masked.get(name)}
    if not fields:
        return None
    os.makedirs(layout.unmasked(run_id), 0o700, exist_ok=True)
    path = f"{layout.unmasked(run_id)}/{exact['no']}"
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(fields, file)
    return path


def of_call(layout: Layout, run_id: str, no: int) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError), open(f"{layout.unmasked(run_id)}/{no}") as file:
        return dict(json.load(file))
    return {}
