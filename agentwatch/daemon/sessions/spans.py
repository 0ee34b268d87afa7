"""Settles where in a trace a call lies."""

from collections.abc import Mapping
from typing import Any

from agentwatch.core.tracing import traceparent
from agentwatch.core.tracing.traceparent import SpanRef
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi


def parent_of_call(run: LiveRun, task: abi.Task | None, told: SpanRef | None) -> SpanRef:
    """The span that the agent has told of, else the call around this one, else the run's."""
    of_run = traceparent.of_run(run.id, run.start.get("traceparent"))
    if told and told != of_run:  # which any process of the run may have inherited
        return told
    outer = run.calls.get(task.call) if task and task.run == run.no else None
    return outer.span if outer and outer.span else of_run


def fields(parent: SpanRef) -> dict[str, str]:
    """For the call's record."""
    return {"trace_id": parent.trace_id, "parent_span_id": parent.span_id}


def normalised(text: object) -> str | None:
    """For the run's record."""
    span = traceparent.parse(text)
    return str(span) if span else None


def restored(record: Mapping[str, Any]) -> SpanRef | None:
    return SpanRef(record["trace_id"], record["uid"]) if record.get("trace_id") else None
