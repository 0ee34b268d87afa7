"""Each version of each tool that calls have reported: a bill of materials."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import NamedTuple

from agentwatch.records.call import Call, Source
from agentwatch.records.values import Fields

_RISKS = {
    "subprocess": "uses subprocess, so it can start programs",
    "eval": "uses eval, so it can run text as code",
    "exec": "uses exec, so it can run text as code",
}


class ToolCode(NamedTuple):
    """What tells one version of a tool from another."""

    sha256: str | None = None
    package: str | None = None
    version: str | None = None
    module: str | None = None
    qualname: str | None = None


@dataclass
class ToolVersion:
    tool: str
    code: ToolCode
    uses: list[str]
    warnings: list[str]
    calls: int
    blocked: int
    first_seen: str
    last_seen: str

    def to_json(self) -> Fields:
        rest = asdict(self)
        return {"tool": rest.pop("tool"), **rest.pop("code")._asdict(), **rest}


def tool_versions(calls: Iterable[Call]) -> list[ToolVersion]:
    """By the tool's name, and then in order of first use."""
    seen: dict[tuple[str, ToolCode], ToolVersion] = {}
    latest_sha256: dict[str, str] = {}
    for call in calls:
        source: Source = call.source or {}
        code = ToolCode._make(map(source.get, ToolCode._fields))
        version = seen.get((call.tool, code))
        if version is None:
            uses = source.get("uses", [])
            warnings = [_RISKS.get(use, f"uses {use}") for use in uses]
            before = latest_sha256.get(call.tool)
            if code.sha256 and before not in (None, code.sha256):
                warnings.append(f"its source has changed from {before}")
            version = ToolVersion(call.tool, code, uses, warnings, 0, 0, call.started, call.started)
            seen[call.tool, code] = version
        version.calls += 1
        version.blocked += call.blocked
        version.last_seen = call.started
        if code.sha256:
            latest_sha256[call.tool] = code.sha256
    return sorted(seen.values(), key=lambda version: version.tool)
