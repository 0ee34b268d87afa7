"""`incidents`: listing them, showing one, and handling them."""

import json
from typing import Any, get_args

import click

from agentwatch.cli.reading import query
from agentwatch.cli.support import operator_name
from agentwatch.cli.support.store_access import ensure_access, reading
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records.incident import SEVERITIES, STATES, Handling
from agentwatch.store import keys

_PURPOSES: dict[Handling, str] = {
    "ack": "Say that someone is on it. Its repeats stay quiet.",
    "close": "Say that it is dealt with. If it happens again, that is a new incident.",
    "mute": "Keep it and its repeats quiet, in every run, until it is closed or reopened.",
    "reopen": "Take back an ack, a close or a mute.",
    "note": "Add a note, and change nothing else.",
}
_LABEL = 10


def _handle(layout: Layout, names: tuple[str, ...], how: Handling, why: str | None) -> None:
    from agentwatch.ui import handling

    ensure_access(keys.private_path(layout))
    ensure_access(layout.root, layout.store, write=True)
    for line in handling.handle(layout, names, how, operator_name.who(), why):
        click.echo(line)


def _handler(how: Handling) -> click.Command:
    @click.command(how, help=f"{_PURPOSES[how]} An ID stands for its whole group.")
    @click.argument("names", metavar="ID...", nargs=-1, required=True)
    @operator_name.why_option
    @click.pass_obj
    def command(layout: Layout, names: tuple[str, ...], why: str | None) -> None:
        _handle(layout, names, how, why)

    return command


@click.command(help=_PURPOSES["note"])
@click.argument("name", metavar="ID")
@click.argument("text", required=False, callback=operator_name.checked_why)
@operator_name.why_option
@click.pass_obj
def note(layout: Layout, name: str, text: str | None, why: str | None) -> None:
    if (text is None) == (why is None):
        raise click.UsageError("give the note once: as TEXT, or with --why")
    _handle(layout, (name,), "note", text or why)


HANDLERS = {how: note if how == "note" else _handler(how) for how in get_args(Handling)}


class _IncidentsCommand(click.Command):
    """A listing that also has subcommands. No incident's id is the name of one."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        if args and args[0] in HANDLERS:
            name = f"{info_name} {args[0]}"
            return HANDLERS[args[0]].make_context(name, args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands, as in `incidents close inc-7 --why TEXT`"):
            formatter.write_dl(list(_PURPOSES.items()))


def _show(layout: Layout, name: str, as_json: bool) -> None:
    from agentwatch.ui import incident_lines, output

    file = output.console().file
    with reading(layout) as reader:
        incident = reader.find_incident(name)
        if as_json:
            print(json.dumps(incident.to_json(), separators=(",", ":")))
            return
        print(inert(incident.id), file=file)
        for label, text in incident_lines.details(reader, incident):
            print(f"  {label:<{_LABEL}}{text}", file=file)


def _list(layout: Layout, /, named: str | None, repeats: bool, **options: Any) -> None:
    others = [value for name, value in options.items() if name != "as_json"]
    if named is not None and not repeats and not any(others):
        _show(layout, named, options["as_json"])
    else:
        query.print_listing("incidents", layout, named=named, grouped=not repeats, **options)


incidents = _IncidentsCommand(
    "incidents",
    help="List breaches, blocks and alerts, with repeats grouped; or show the one with this ID.",
    callback=click.pass_obj(_list),
    params=[
        *query.listing_parameters("[ID]"),
        click.Option(
            ["--state", "states"],
            type=click.Choice(STATES),
            multiple=True,
            help="Only in this state; may repeat.",
        ),
        click.Option(["--severity"], type=click.Choice(SEVERITIES), help="Only this or graver."),
        click.Option(["--repeats"], is_flag=True, help="List each repeat as well."),
    ],
)
