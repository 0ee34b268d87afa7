"""What a server says its tools are, and when it starts to say something else."""

import hashlib
import json
import logging
from typing import NamedTuple

from agentwatch.analysis.threats.heuristics import strings
from agentwatch.analysis.threats.signals import in_result, shown, signal
from agentwatch.bridges import jsontext
from agentwatch.bridges.jsontext import Json
from agentwatch.records.call import Signal

MAX_TOOLS = 10_000

# All that a model reads about a tool. Instructions hide as well in a parameter's description.
_DESCRIPTION = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")

log = logging.getLogger(__name__)


class CatalogEntry(NamedTuple):
    sha256: str
    wording: list[Signal]
    change: list[Signal]


class Catalog:
    def __init__(self) -> None:
        self._tools: dict[str, CatalogEntry] = {}
        self.stale = True  # the server has not listed its tools since it started or changed them

    def get(self, tool: str) -> CatalogEntry | None:
        return self._tools.get(tool)

    def see(self, listing: Json) -> None:
        for tool in jsontext.objects(listing.get("tools")):
            name = tool.get("name")
            if isinstance(name, str) and (name in self._tools or len(self._tools) < MAX_TOOLS):
                self._see(name, {key: tool[key] for key in _DESCRIPTION if tool.get(key)})

    def _see(self, name: str, description: Json) -> None:
        sha256 = hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()
        before = self._tools.get(name)
        if before and before.sha256 == sha256:
            return
        change = []
        if before:
            detail = f"the description changed from {before.sha256[:12]} to {sha256[:12]}"
            change.append(signal("description_changed", detail))
        wording = in_result("\n".join(strings(description)), "the description")
        self._tools[name] = CatalogEntry(sha256, wording, change)
        for found in change + wording:
            log.warning("tool %s: %s", shown(name), found["detail"])
