"""An incident's id, and the one line that sums it up."""

from agentwatch.core.text import inert
from agentwatch.records import outcomes
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident

_WIDEST_PART = 120
_NO_CALL = "the orchestrator"


def incident_id(run: int, call: int) -> str:
    """From the daemon's numbers, which are never used twice in one store."""
    return f"inc-{call}" if call else f"inc-r{run}"


def alert_id(no: int) -> str:
    return f"inc-a{no}"


def of_alert(tool: str | None, rule: str, what: str) -> str:
    who = _NO_CALL if tool is None else _shortened(tool)
    return f"{who}: {_shortened(rule)}: {_shortened(what, 2 * _WIDEST_PART)}"


def of_incident(call: Call | None, leading: Event | None, breaches: int) -> str:
    """The line for a call's block and breaches, or for a run's breaches outside any call."""
    who = _shortened(call.tool) if call else _NO_CALL
    parts = []
    if call and call.blocked:
        parts.append(f"blocked: {_shortened(call.reason or 'no reason given')}")
    if leading:
        parts.append(_breaches(leading, breaches))
    return f"{who}: {'; '.join(parts) or 'its breaches were pruned'}"


def with_repeats(incident: Incident) -> str:
    repeats = outcomes.repetition(incident)
    return f"{incident.summary}  [{repeats}]" if repeats else incident.summary


def of_breaches(leading: Event, breaches: int) -> str:
    """The same line for some of a call's breaches, leaving out what the gate decided."""
    who = _shortened(leading.tool) if leading.call_uid else _NO_CALL
    return f"{who}: {_breaches(leading, breaches)}"


def _breaches(leading: Event, count: int) -> str:
    target = _shortened(outcomes.short_target(leading))
    more = f", and {count - 1} more" if count > 1 else ""
    return f"{leading.op} {target} ({outcomes.fate(leading).short}){more}"


def _shortened(text: str | None, widest: int = _WIDEST_PART) -> str:
    line = inert(str(text))
    half = widest // 2
    return line if len(line) <= widest else f"{line[:half]}...{line[-half:]}"
