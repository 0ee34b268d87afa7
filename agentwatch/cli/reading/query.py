"""`runs`, `calls`, `events` and `incidents`."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, get_args

import click

from agentwatch.cli.support import listing
from agentwatch.cli.support.store_access import converted, filter_options, reading
from agentwatch.core.layout import Layout
from agentwatch.records.event import Op
from agentwatch.store.database import NoStore
from agentwatch.store.query.path_pattern import PathPattern
from agentwatch.store.query.reader import AnyRecord, Filters, ListingName, Reader

if TYPE_CHECKING:
    from typing_extensions import Unpack

_POLL_SECONDS = 0.2

_Printer = Callable[[Iterable[AnyRecord]], None]


def _command(kind: ListingName, purpose: str, *own_filters: click.Option) -> click.Command:
    @click.command(kind, help=purpose)
    @filter_options
    @click.option(
        "--last", "-n", type=click.IntRange(0, 1 << 31), metavar="N", help="Only the newest N."
    )
    @click.option("--follow", "-f", is_flag=True, help="Go on printing them as they begin.")
    @click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
    @click.pass_obj
    def command(
        layout: Layout, /, follow: bool, as_json: bool, **filters: "Unpack[Filters]"
    ) -> None:
        show = _print_json if as_json else listing.Table(kind).print
        if follow:
            with contextlib.suppress(KeyboardInterrupt):
                _follow(layout, kind, filters, show)
            return
        try:
            with reading(layout) as reader:
                show(reader.listing(kind, **filters))
        except NoStore as error:
            if _names_something(filters):
                raise
            click.echo(f"agentwatch: {error}", err=True)
        sys.stdout.flush()

    command.params += own_filters
    return command


def _pattern(text: str) -> PathPattern:
    if text.partition("/")[0] == "~":  # quoted, for the sake of a wildcard
        from agentwatch.cli.support import sudo

        text = sudo.caller().environment.get("HOME", os.path.expanduser("~")) + text[1:]
    return PathPattern(text)


def _names_something(filters: Filters) -> bool:
    return filters["run"] is not None or filters["call"] is not None


def _print_json(records: Iterable[AnyRecord]) -> None:
    # ASCII only, so that the lines are inert on a terminal too.
    encode = json.JSONEncoder(separators=(",", ":")).encode
    sys.stdout.writelines(encode(record.to_json()) + "\n" for record in records)


def _follow(layout: Layout, kind: ListingName, filters: Filters, show: _Printer) -> None:
    while True:
        try:
            with reading(layout) as reader:
                return _follow_store(reader, kind, filters, show)
        except NoStore:
            if _names_something(filters):
                raise
            time.sleep(_POLL_SECONDS)


def _follow_store(reader: Reader, kind: ListingName, filters: Filters, show: _Printer) -> None:
    """Ends with the run, if one is named."""
    run = filters["run"]
    if run is not None:
        filters["run"] = run = reader.find_run(run).id  # "last" must not move on
    filters["after"] = -1
    while True:
        over = run is not None and reader.find_run(run).ended
        filters["through"] = head = reader.head()
        if head > filters["after"]:
            show(reader.listing(kind, **filters))
            sys.stdout.flush()
            filters["after"], filters["last"] = head, None
        if over:
            return
        time.sleep(_POLL_SECONDS)


runs = _command("runs", "List runs.")
calls = _command("calls", "List tool calls, with the gate's decisions.")
events = _command(
    "events",
    "List what the kernel saw, each with its call and verdict.",
    click.Option(
        ["--op", "ops"],
        type=click.Choice(get_args(Op)),
        multiple=True,
        metavar="OP",
        help=f"Only this op; may repeat. One of {', '.join(get_args(Op))}.",
    ),
    click.Option(
        ["--path", "pattern"],
        metavar="PATTERN",
        callback=converted(_pattern),
        help="Only on matching paths, such as ./src, '*.key' or '/etc/**/*.conf'.",
    ),
)
incidents = _command("incidents", "List breaches and blocks, grouped by call.")
