"""`agentwatch compare`."""

import json
import sys
from typing import TYPE_CHECKING

import click

from agentwatch.cli.support import columns
from agentwatch.cli.support.store_access import bundle_option, reading
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records import quoting, values
from agentwatch.records.outcomes import counted

if TYPE_CHECKING:
    from agentwatch.authoring.compare.news import Novelty

_EARLIER = 10  # runs, where none is named


@click.command()
@click.argument("run")
@click.argument("more", nargs=-1, metavar="")
@click.option(
    "--with",
    "others",
    metavar="RUN...",
    multiple=True,
    help=f"The runs to hold it against. [default: the same agent's {_EARLIER} before it]",
)
@bundle_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.pass_obj
def compare(
    layout: Layout, run: str, more: tuple[str, ...], others: tuple[str, ...], as_json: bool
) -> None:
    """List what RUN did that other runs did not. Exit 1 if there is any.

    A temporary name, a date or a random port is no news.
    """
    from agentwatch.authoring import recorded
    from agentwatch.authoring.compare.news import news

    if more and not others:
        raise click.UsageError("name the other runs after --with")
    with reading(layout) as reader:
        record = reader.find_run(run)
        names = [*others, *more] or recorded.earlier_runs(reader, record, _EARLIER)
        if not names:
            raise AgentwatchError(
                f"no earlier run has the name, or the command and folder, of {record.id};"
                " name some with --with"
            )
        (own,) = recorded.histories(reader, layout, [record.id])
        baseline = list(recorded.histories(reader, layout, names))
        for history in (own, *baseline):
            for gap in history.gaps():
                click.echo(inert(f"agentwatch: run {history.run.id} {gap}"), err=True)
        found = news(own, baseline)
    if as_json:
        for each in found:
            print(json.dumps(_record(record.id, each)))
    else:
        if found:
            columns.show(["TOOL", "OP", "TIMES", "TARGET"], map(_cells, found), numbers=(2,))
        amount = counted(len(found), "new thing") if found else "nothing new"
        click.echo(f"run {record.id} did {amount}, beside {counted(len(baseline), 'run')}")
    sys.exit(1 if found else 0)


def _record(run: str, novelty: "Novelty") -> values.Fields:
    fields: values.Fields = {"run": run, "tool": novelty.tool, "op": novelty.op}
    fields |= {"target": novelty.target, "count": novelty.count, "breach": novelty.is_breach}
    fields |= {name: getattr(novelty.first, name, None) for name in ("call", "call_uid", "seq")}
    return values.with_exact(fields | {"examples": novelty.examples})


def _cells(novelty: "Novelty") -> list[str]:
    target = quoting.clipped(novelty.target)
    if novelty.examples:
        target += f"  (such as {quoting.clipped(novelty.examples[0])})"
    tool = quoting.name(novelty.tool) if novelty.tool else "(outside calls)"
    return [tool, novelty.op, f"{novelty.count:,}", target + "  BREACH" * novelty.is_breach]
