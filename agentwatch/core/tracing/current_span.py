"""The span of the program's own that the running code is in."""

import sys


def traceparent() -> str | None:
    """OpenTelemetry is asked only if the program has loaded it."""
    if (api := sys.modules.get("opentelemetry.trace")) is None:
        return None
    try:
        span = api.get_current_span().get_span_context()
        if span.is_valid:
            return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    except Exception:  # half imported, or a mock
        pass
    return None
