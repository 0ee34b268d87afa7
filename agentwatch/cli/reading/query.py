"""`runs`, `calls`, `events` and `actions`, and what `incidents` shares with them."""

import contextlib
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, cast, get_args

import click

from agentwatch.cli.support import listing
from agentwatch.cli.support.store_access import (
    bundle_option,
    converted,
    filter_options,
    note_empty_window,
    note_losses,
    note_unknown_tool,
    one_incident,
    reading,
)
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records.event import Op
from agentwatch.records.incident import Incident
from agentwatch.store.database import NoStore, StoreMoved
from agentwatch.store.query.bundled import BundleLayout
from agentwatch.store.query.path_pattern import PathPattern
from agentwatch.store.query.reader import AnyRecord, Filters, IncidentFilters, ListingName, Reader

if TYPE_CHECKING:
    from typing_extensions import Unpack

_POLL_SECONDS = 0.2

_Printer = Callable[[Iterable[AnyRecord]], None]


def listing_parameters(metavar: str = "[INCIDENT]") -> list[click.Parameter]:
    """Those that `print_listing` takes."""

    @click.command()
    @click.argument("named", metavar=metavar, required=False)
    @filter_options
    @click.option(
        "--last", "-n", type=click.IntRange(0, 1 << 31), metavar="N", help="Only the newest N."
    )
    @click.option("--follow", "-f", is_flag=True, help="Go on printing them as they begin.")
    @bundle_option
    @click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
    def declared() -> None: ...

    return declared.params


def print_listing(
    kind: ListingName,
    layout: Layout,
    /,
    named: str | None,
    follow: bool,
    as_json: bool,
    **filters: "Unpack[IncidentFilters]",
) -> None:
    filters["incident"] = one_incident(named, filters["incident"])
    note_empty_window(filters["since"], filters["until"])
    show = _print_json if as_json else listing.Table(kind).print
    if follow and not isinstance(layout, BundleLayout):  # which never grows
        with contextlib.suppress(KeyboardInterrupt):
            _follow(layout, kind, filters, show)
        return
    try:
        with reading(layout) as reader:
            found = reader.listing(kind, **cast(Filters, filters))
            if first := next(found, None):
                show(itertools.chain([first], found))
            else:
                note_unknown_tool(reader, filters["tool"])
            if kind != "runs":
                note_losses(reader, filters["run"])
    except NoStore as error:
        if _names_something(filters):
            raise
        click.echo(f"agentwatch: {error}", err=True)
    sys.stdout.flush()


def _command(kind: ListingName, purpose: str, *own_filters: click.Option) -> click.Command:
    callback = click.pass_obj(partial(print_listing, kind))
    params = [*listing_parameters(), *own_filters]
    return click.Command(kind, help=purpose, callback=callback, params=params)


def _pattern(text: str) -> PathPattern:
    if text.partition("/")[0] == "~":  # quoted, for the sake of a wildcard
        from agentwatch.cli.support import sudo

        text = sudo.caller().environment.get("HOME", os.path.expanduser("~")) + text[1:]
    return PathPattern(text)


def _names_something(filters: Filters) -> bool:
    return (filters["run"], filters["call"], filters["incident"]) != (None, None, None)


def _print_json(records: Iterable[AnyRecord]) -> None:
    # ASCII only, so that the lines are inert on a terminal too.
    encode = json.JSONEncoder(separators=(",", ":")).encode
    sys.stdout.writelines(encode(record.to_json()) + "\n" for record in records)


def _follow(layout: Layout, kind: ListingName, filters: Filters, show: _Printer) -> None:
    while True:
        try:
            with reading(layout) as reader:
                return _follow_store(reader, kind, filters, show)
        except StoreMoved as error:
            click.echo(f"agentwatch: {inert(str(error))}; following that", err=True)
        except NoStore:
            if _names_something(filters):
                raise
            time.sleep(_POLL_SECONDS)


def _follow_store(reader: Reader, kind: ListingName, filters: Filters, show: _Printer) -> None:
    """Ends with the run, if one is named."""
    run = filters["run"]
    if run is not None:
        filters["run"] = run = reader.find_run(run).id  # "last" must not move on
    if filters["incident"] is not None:
        filters["incident"] = reader.find_incident(filters["incident"]).id
    filters["after"] = -1
    groups: set[str] = set()
    while True:
        over = run is not None and reader.find_run(run).ended
        filters["through"] = head = reader.head()
        if head > filters["after"]:
            if filters.get("grouped"):
                show(_news(reader, filters, groups))
            else:
                show(reader.listing(kind, **filters))
            sys.stdout.flush()
            filters["after"], filters["last"] = head, None
        if over:
            return
        time.sleep(_POLL_SECONDS)


def _news(reader: Reader, filters: Filters, groups: set[str]) -> Iterator[Incident]:
    """Each group once, and again whenever something new has opened it. It adds to `groups`."""
    for incident in reader.incidents(**filters):
        if incident.group not in groups:
            groups.add(incident.group)
            yield incident
    for name in reader.reopened(filters["after"], filters["through"]):
        earlier: Filters = {**filters, "incident": name, "after": 0, "through": filters["after"]}
        if filters["incident"] in (None, name):
            yield from reader.incidents(**earlier)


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
actions = _command("actions", "List what operators have done, with who and why.")
