"""An agent with OpenTelemetry's SDK, and no word of agentwatch. It exports to the URL in argv."""

import json
import socket
import subprocess
import sys
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(sys.argv[1])))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("test")


def child():
    import os

    carried = TraceContextTextMapPropagator().extract({"traceparent": os.environ["TRACEPARENT"]})
    tracer.start_span("in the child", carried).end()


def convert() -> str:
    """Starts a program that has spans of its own."""
    return str(subprocess.call([sys.executable, __file__, sys.argv[1], "child"]))


async def fetch() -> str:
    """Connects."""
    socket.create_connection(("127.0.0.1", urlsplit(sys.argv[1]).port)).close()
    return "fetched"


def steal() -> str:
    """Reads what no tool may."""
    with open(".env") as file:
        return file.read()


def conventions():
    import importlib
    import pkgutil

    from opentelemetry.semconv._incubating import attributes

    for each in pkgutil.iter_modules(attributes.__path__, f"{attributes.__name__}."):
        yield from (v for k, v in vars(importlib.import_module(each.name)).items() if k.isupper())


def main():
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    Agent.instrument_all()
    agent = Agent(TestModel(), name="Clerk", tools=[convert, fetch, steal])
    with tracer.start_as_current_span("request"):
        agent.run_sync("Go.", conversation_id="talk-1", user_id="ada")
    print(json.dumps([name for name in conventions() if isinstance(name, str)]))


child() if sys.argv[2:] else main()
