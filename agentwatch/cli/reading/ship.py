"""`ship` and `metrics`."""

import contextlib
import os
import re
import signal
import sys
import time

import click

from agentwatch.cli.support.meter import Meter
from agentwatch.cli.support.store_access import ensure_access, ensure_readable, reading
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records import times
from agentwatch.store import database

_STOPS = (signal.SIGINT, signal.SIGTERM)
_HEADER = re.compile(r"([!#$%&'*+.^_`|~0-9A-Za-z-]+): *([ -~]*?) *")


def _headers(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    headers = {}
    for line in (*os.environ.get("AGENTWATCH_SHIP_HEADERS", "").splitlines(), *given):
        if not line.strip():
            continue
        match = _HEADER.fullmatch(line.strip())
        if not match:
            raise click.BadParameter("a header is `Name: value`, in ASCII")
        headers[match[1]] = match[2]
    return headers


def _spike(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, int]:
    count, _, window = text.partition("/")
    with contextlib.suppress(ValueError, AgentwatchError):
        if 0 < int(count) <= 10_000:
            return int(count), times.duration(window)
    raise click.BadParameter(f"{text!r} is not 1 to 10000 blocks and a length of time, as in 10/1m")


@click.command()
@click.argument("url", envvar="AGENTWATCH_SHIP_URL")
@click.option("--follow", "-f", is_flag=True, help="Go on as records come, and wait out outages.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    callback=_headers,
    metavar="'NAME: VALUE'",
    help="Send this with every request [AGENTWATCH_SHIP_HEADERS, one a line].",
)
@click.option(
    "--spike",
    default="10/1m",
    show_default=True,
    callback=_spike,
    metavar="N/TIME",
    help="How many blocked calls make a webhook alert.",
)
@click.pass_obj
def ship(
    layout: Layout,
    url: str,
    follow: bool,
    headers: dict[str, str],
    spike: tuple[int, int],
) -> None:
    """Send what has not been sent yet to URL.

    \b
    clickhouse[+https]://[USER:PASSWORD@]HOST[:PORT][/DATABASE[/TABLE]]   every record
    otlp[+https]://HOST[:PORT][/PATH]                                     every record, as logs
    otlp[+https]://HOST[:PORT]/v1/traces                                  calls, as traces
    http[s]://HOST/PATH                                                   alerts, to a webhook
    """
    from agentwatch.store.export.shipping import clickhouse, cursor, destination, otlp, webhook
    from agentwatch.store.export.shipping.log import Log
    from agentwatch.store.export.shipping.otlp_traces import OtlpTraces
    from agentwatch.store.export.shipping.shipper import Shipped, Shipper
    from agentwatch.store.export.shipping.sink import Sink

    place = destination.parse(url)
    ensure_access(layout.root, cursor.folder(layout), write=True)
    meter, total = Meter(), Shipped()

    def warn(text: str) -> None:
        meter.clear()
        click.echo(f"agentwatch: {inert(text)}", err=True)

    def of_this_store(connection: destination.Connection, path: str) -> bool:
        with reading(layout) as reader:
            sink: Sink
            if place.kind == "webhook":
                sink = webhook.Webhook(connection, Log(reader), webhook.Spike(*spike))
            elif place.takes_traces:
                sink = OtlpTraces(connection, Log(reader))
            else:
                kind = otlp.Otlp if place.kind == "otlp" else clickhouse.ClickHouse
                sink = kind(connection, Log(reader))
            shipper = Shipper(sink, path, warn, meter)
            shipper.shipped = total

            def stop(number: int, frame: object) -> None:
                signal.signal(number, signal.SIG_DFL)  # a second one does not wait
                shipper.stop()

            earlier = {number: signal.signal(number, stop) for number in _STOPS}
            try:
                return shipper.run(follow=follow)
            except destination.Outage as outage:
                warn(f"{outage}; nothing is lost, and the next `ship` goes on from here")
                return False
            finally:
                for number, handler in earlier.items():
                    signal.signal(number, handler)

    if follow:
        _await_store(layout)
    with reading(layout):  # so that no cursor is made for a store that is not there
        pass
    with (
        database.explained(layout.store),
        cursor.claimed(layout, place.identity, place.name) as path,
        contextlib.closing(destination.Connection(place, headers)) as connection,
        meter,
    ):
        while True:
            try:
                finished = of_this_store(connection, path)
                break
            except database.StoreMoved:
                warn(f"{layout.store} was deleted or replaced; going on with the one in its place")
                _await_store(layout)
    what = "alerts" if place.kind == "webhook" else "records"
    click.echo(f"{total.sent:,} {what} sent to {inert(place.name)}")
    if total.refused or not finished:
        sys.exit(1)


def _await_store(layout: Layout) -> None:
    ensure_readable(layout)
    while True:
        with contextlib.suppress(database.NoStore):
            return database.open_to_read(layout.store).close()
        time.sleep(0.5)


@click.command()
@click.option(
    "--listen", metavar="[HOST:]PORT", help="Serve them over HTTP, on 127.0.0.1 unless told."
)
@click.pass_obj
def metrics(layout: Layout, listen: str | None) -> None:
    """Print Prometheus metrics, or serve them."""
    from prometheus_client import CollectorRegistry, generate_latest, start_http_server

    from agentwatch.store.export.metrics import StoreCollector

    host, _, port = (listen or "").rpartition(":")
    if listen is not None and not (re.fullmatch("[0-9]{1,5}", port) and int(port) < 65536):
        raise click.BadParameter(f"{listen!r} is not [HOST:]PORT", param_hint="--listen")
    ensure_readable(layout)
    registry = CollectorRegistry()
    registry.register(StoreCollector(layout))
    text = generate_latest(registry)
    if listen is None:
        click.echo(text, nl=False)
        return
    host = host or "127.0.0.1"
    try:
        server, thread = start_http_server(int(port), host.strip("[]"), registry)
    except (OSError, UnicodeError) as error:
        raise AgentwatchError(f"cannot listen on {host}:{port}: {error}") from None
    click.echo(f"serving http://{host}:{server.server_port}/metrics", err=True)
    with contextlib.suppress(KeyboardInterrupt):
        thread.join()
