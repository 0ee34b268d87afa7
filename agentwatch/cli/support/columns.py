"""A small table, all of whose rows are known."""

import sys
from collections.abc import Collection, Iterable, Sequence

import click

_WIDEST = 60  # a longer cell moves only its own row


def show(
    heading: Sequence[str], rows: Iterable[Sequence[str]], numbers: Collection[int] = ()
) -> None:
    """The cells must be inert. The columns in `numbers` are aligned on the right."""
    table = [heading, *rows]
    widths = [min(max(map(len, column)), _WIDEST) for column in zip(*table, strict=True)]
    encoding = sys.stdout.encoding or "utf-8"
    for row in table:
        cells = (
            cell.rjust(width) if place in numbers else cell.ljust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        click.echo("  ".join(cells).rstrip().encode(encoding, "backslashreplace").decode(encoding))
