"""Records as OpenTelemetry spans: a call, and beneath it its programs, connections and breaches."""

import json
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice

from agentwatch.core.text import inert
from agentwatch.core.tracing import traceparent
from agentwatch.core.tracing.traceparent import SpanRef
from agentwatch.records import outcomes, times
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.records.values import Fields
from agentwatch.store import rows
from agentwatch.store.export import otlp_json
from agentwatch.store.query.reader import ListingName, Reader

KINDS: tuple[ListingName, ...] = ("runs", "calls", "events")
SPANS_AT_ONCE = 500

_INTERNAL, _CLIENT = 1, 3
_ERROR = 2
_CONNECTIONS = ("connect", "listen", "http")
_OPS = frozenset({"exec", "exit", *_CONNECTIONS})
_CACHED = 1024
_LONGEST_STATUS = 1000


class Tracer:
    """Takes events in their order. A program's span comes when its process has left it."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._store = reader, reader.store_id()
        self.running: dict[str, int] = {}  # the seq of each `exec` that has no span yet
        self._of_call = lru_cache(_CACHED)(self._find_call)
        self._of_run = lru_cache(_CACHED)(self._find_run)

    def spans(self, record: object) -> list[Fields]:
        if isinstance(record, Event):
            return self._of_event(record) if record.op in _OPS or record.is_breach else []
        if isinstance(record, Call):
            return [self._call(record)]
        return [self._run(record)] if isinstance(record, Run) and self._is_root(record) else []

    def leftovers(self, run: str | None = None, ended: str | None = None) -> Iterator[Fields]:
        """The programs, of one run or of all, whose end is not on record."""
        for key in [key for key in self.running if run is None or key.startswith(f"{run} ")]:
            yield from self._program(self.running.pop(key), ended, None)

    def _of_event(self, event: Event) -> list[Fields]:
        spans, key = [], f"{event.run} {event.pid}"
        is_start = event.op == "exec" and event.took_effect
        if (is_start or event.op == "exit") and key in self.running:
            spans += self._program(self.running.pop(key), event.time, None if is_start else event)
        if event.is_breach or (event.call_uid and event.op in _CONNECTIONS):
            spans.append(self._action(event, event.time, None))
        elif is_start and event.call_uid:
            self.running[key] = event.seq
        return spans

    def _program(self, seq: int, ended: str | None, ending: Event | None) -> list[Fields]:
        starts = self._reader.events(after=seq - 1, through=seq)  # unless it has been pruned
        return [self._action(start, ended or start.time, ending) for start in starts]

    def _action(self, event: Event, ended: str, ending: Event | None) -> Fields:
        parent = self._of_call(event.call_uid) if event.call_uid else self._of_run(event.run)
        is_exec = event.op == "exec"
        subject = os.path.basename(event.path or "") if is_exec else event.method or ""
        if event.op in ("connect", "listen"):
            subject = outcomes.short_target(event)
        facts = {
            "process.pid": event.pid,
            "process.parent_pid": event.ppid,
            "process.executable.path": event.path if is_exec else event.program,
            "process.command_args": tuple(event.argv) if event.argv else None,
            "process.exit.code": ending and ending.exit_code,
            "file.path": None if is_exec else event.path,
            "server.address": event.host or event.address,
            "server.port": event.port,
            "network.peer.address": event.address,
            "http.request.method": event.method,
            "http.response.status_code": event.status,
            "url.full": event.url,
            **_own(event, "run", "call_uid", "seq", "op", "verdict", "outcome", "prevented"),
            **_own(event, "rule", "count", "new_path", "syscall", "secret"),
        }
        name = f"{'breach ' * event.is_breach}{event.op} {subject}".rstrip()
        own = traceparent.derived(f"{self._store}:{event.seq}").span_id
        span = _span(parent._replace(span_id=own), parent.span_id, name, event.time, ended)
        span["kind"] = _CLIENT if event.op in ("connect", "http") else _INTERNAL
        return _finished(span, facts, *_trouble(event, ending))

    def _call(self, call: Call) -> Fields:
        run = self._of_run(call.run) if call.run else None
        own = SpanRef(call.trace_id or (run or traceparent.derived(call.uid)).trace_id, call.uid)
        parent = call.parent_span_id or call.parent or (run and run.span_id)
        facts = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": call.args,
            "gen_ai.tool.call.result": call.result,
            "gen_ai.agent.name": call.role,
            "gen_ai.conversation.id": call.session,
            "user.id": call.user,
            "process.pid": call.pid,
            "agentwatch.call_uid": call.uid,
            **_own(call, "run", "decision", "reason", "outcome", "approver", "attribution"),
            "agentwatch.labels": tuple(call.labels) or None,
            "agentwatch.signals": tuple(signal["kind"] for signal in call.signals) or None,
        }
        span = _span(own, parent, f"execute_tool {call.tool}", call.started, call.ended)
        error = None if call.outcome == "returned" else call.outcome
        return _finished(span, facts, error, call.reason if error == "blocked" else None)

    def _run(self, run: Run) -> Fields:
        facts = {
            "process.command_args": tuple(run.command),
            "process.exit.code": run.exit_code,
            "process.owner": run.user,
            "agentwatch.run": run.id,
            **_own(run, "name", "engine", "mode", "policy_sha256", "lost"),
        }
        name = f"run {run.name or os.path.basename(run.command[0] if run.command else run.id)}"
        span = _span(traceparent.derived(run.id), None, name, run.started, run.ended)
        return _finished(span, facts, "exit" if run.exit_code else None, outcomes.run_end(run))

    def _is_root(self, run: Run) -> bool:
        """A run has a span only if something would otherwise have no parent."""
        if run.traceparent:
            return False
        found = self._reader.db.execute(
            "SELECT 1 FROM call_begins WHERE run = ?1"
            " AND coalesce(json_extract(nullif(more, ''), '$.trace_id'), ?2) = ?2 LIMIT 1",
            (self._reader.number_of_run(run.id), traceparent.derived(run.id).trace_id),
        )
        outside = self._reader.events(run=run.id, outside=True, breaches=True, last=1)
        return bool(found.fetchall()) or any(outside)

    def _find_call(self, uid: str) -> SpanRef:
        for begin in rows.select(self._reader.db, "call_begins", "uid = ?", uid):
            if trace_id := begin.get("trace_id"):
                return SpanRef(trace_id, uid)
            for start in rows.select(self._reader.db, "run_starts", "no = ?", begin["run"]):
                return self._of_run(start["id"])._replace(span_id=uid)
        return traceparent.derived(uid)._replace(span_id=uid)

    def _find_run(self, run_id: str | None) -> SpanRef:
        starts = rows.select(self._reader.db, "run_starts", "id = ?", run_id)
        return traceparent.of_run(str(run_id), starts[0].get("traceparent") if starts else None)


def requests(reader: Reader, records: Iterable[object]) -> Iterator[str]:
    """Lines of JSON, as in the files of OpenTelemetry's collector."""
    tracer = Tracer(reader)
    spans = chain(chain.from_iterable(map(tracer.spans, records)), tracer.leftovers())
    while batch := list(islice(spans, SPANS_AT_ONCE)):
        yield request(reader.store_id(), map(encode, batch))


def request(store: str, spans: Iterable[str]) -> str:
    return otlp_json.request(store, "Spans", "spans", spans)


def encode(span: Fields) -> str:
    return json.dumps(span, separators=(",", ":"))


def _own(record: object, *names: str) -> Fields:
    return {f"agentwatch.{name}": getattr(record, name) for name in names}


def _trouble(event: Event, ending: Event | None) -> tuple[str | None, str | None]:
    if event.is_breach:
        told = f"{outcomes.fate(event).told} (rule {event.rule})"
        return "breach", f"{event.op} of {outcomes.short_target(event)} {told}"
    if ending and (ending.exit_code or ending.signal):
        return "exit", outcomes.ending(ending)
    has_failed = event.outcome != "ok" or (event.status or 0) >= 400
    return outcomes.short_result(event) if has_failed else None, None


def _span(own: SpanRef, parent: str | None, name: str, started: str, ended: str | None) -> Fields:
    start = max(0, times.parse(started))
    return {
        "traceId": own.trace_id,
        "spanId": own.span_id,
        **({"parentSpanId": parent} if parent else {}),
        "name": inert(name),
        "kind": _INTERNAL,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(max(start, times.parse(ended or started))),
    }


def _finished(span: Fields, facts: Fields, error: str | None, why: str | None) -> Fields:
    span["attributes"] = otlp_json.attributes({**facts, "error.type": error})
    if error:
        span["status"] = {"code": _ERROR, "message": inert((why or error)[:_LONGEST_STATUS])}
    return span
