"""An OTLP receiver of traces, which reads them with OpenTelemetry's own message definitions."""

import base64
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Span(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    is_ours: bool
    error: str | None
    facts: dict


def from_json(text):
    """OTLP has ids in hex, where protobuf's own JSON has base64."""

    def with_base64(fields):
        ids = {k: v for k, v in fields.items() if k in ("traceId", "spanId", "parentSpanId")}
        return fields | {k: base64.b64encode(bytes.fromhex(v)).decode() for k, v in ids.items()}

    fields = json.loads(text, object_hook=with_base64)
    return _spans(json_format.ParseDict(fields, ExportTraceServiceRequest()))


def exported(done):
    return [span for line in done.stdout.splitlines() for span in from_json(line)]


def _spans(request):
    scopes = (scope for resource in request.resource_spans for scope in resource.scope_spans)
    return [
        Span(
            span.name,
            *(each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id)),
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            scope.scope.name == "agentwatch",
            span.status.message if span.status.code == span.status.STATUS_CODE_ERROR else None,
            {each.key: _value(each.value) for each in span.attributes},
        )
        for scope in scopes
        for span in scope.spans
    ]


def _value(value):
    found = getattr(value, value.WhichOneof("value"))
    return [*map(_value, found.values)] if value.HasField("array_value") else found


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_json = self.headers["Content-Type"] == "application/json"
        spans = from_json(body) if is_json else _spans(ExportTraceServiceRequest.FromString(body))
        status = 404 if self.path != "/v1/traces" else 413 if len(body) > self.server.most else 200
        if status == 200:
            self.server.spans += spans
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def receiving(most=4 << 20):
    """A server with its `url`, and the `spans` of each request of at most so many bytes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.spans, server.most = [], most
        server.url = f"http://127.0.0.1:{server.server_port}/v1/traces"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def lineages(spans):
    """For each span, the names from its root down to it. A parent that is missing is its id."""
    by_id = {(span.trace, span.id): span for span in spans}
    assert len(by_id) == len(spans), "a span came twice"

    def lineage(span):
        if parent := by_id.get((span.trace, span.parent)):
            return (*lineage(parent), span.name)
        return (*filter(None, [span.parent]), span.name)

    return [*map(lineage, spans)]
