"""`verify`, `checkpoint`, `export` and `prune`."""

import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, NoReturn

import click

from agentwatch.cli.support import operator, sudo
from agentwatch.cli.support.meter import Meter
from agentwatch.cli.support.store_access import (
    converted,
    ensure_access,
    ensure_readable,
    filter_options_but_run,
    note_losses,
    reading,
)
from agentwatch.core import sizes
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records import times
from agentwatch.records.outcomes import counted
from agentwatch.store import database, keys
from agentwatch.store.evidence import bundle as bundles
from agentwatch.store.evidence import checkpoints, room
from agentwatch.store.evidence import prune as pruning
from agentwatch.store.evidence import verify as verifying
from agentwatch.store.evidence.losses import Losses
from agentwatch.store.evidence.verify import Broken, Verified
from agentwatch.store.export import formats as exports
from agentwatch.store.export import ocsf, traces
from agentwatch.store.export.shipping import cursor
from agentwatch.store.query.reader import Filters
from agentwatch.store.query.selection import END
from agentwatch.undo.keeping import retention

if TYPE_CHECKING:
    from typing_extensions import Unpack

_RUNS_NAMED = 5
_NICE = 10


@click.command()
@click.argument("bundle", required=False)
@click.option("--checkpoint", "kept_file", metavar="FILE", help="It must still hold these.")
@click.option("--key", "key_file", metavar="PUB", help="The public key that must have signed it.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_obj
def verify(
    layout: Layout, bundle: str | None, kept_file: str | None, key_file: str | None, as_json: bool
) -> None:
    """Check the store, or a bundle, and name the first bad record."""
    ensure_access(*filter(None, [key_file]))
    if bundle is None:
        ensure_readable(layout)
    with sudo.as_caller():
        kept = checkpoints.read(kept_file) if kept_file is not None else []
    if key_file is None and bundle is None and os.access(keys.public_path(layout), os.R_OK):
        key_file = keys.public_path(layout)
    key = None if key_file is None else keys.read_public(key_file)
    try:
        with Meter() as meter:
            if bundle is not None:
                with sudo.as_caller():
                    verified = bundles.verify_bundle(bundle, key, kept, meter)
            else:
                verified = _verify_store(layout, key, kept, meter)
    except Broken as broken:
        failure = {"ok": False, "seq": broken.seq, "problem": str(broken)}
        click.echo(json.dumps(failure) if as_json else f"FAILED: {inert(str(broken))}")
        sys.exit(1)
    _print_verified(verified, len(kept), trusted=bool(key or kept), as_json=as_json)


def _verify_store(
    layout: Layout, key: str | None, kept: list[checkpoints.Checkpoint], meter: Meter
) -> Verified:
    try:
        with (
            database.explained(layout.store),
            closing(database.open_to_read(layout.store)) as db,
            database.transaction(db, "DEFERRED"),
        ):
            return verifying.verify(db, key, kept, progress=meter)
    except database.NoStore:
        if not kept:
            raise
        raise Broken(
            f"the checkpoint's records are gone: there is no store at {layout.store}"
        ) from None
    except database.Damaged as error:
        raise Broken(str(error)) from None


def _print_verified(verified: Verified, kept: int, *, trusted: bool, as_json: bool) -> None:
    head, cut, losses = verified.head, verified.prune, verified.losses
    if as_json:
        facts = {"ok": True, "store": head.store, "key": head.key, "key_checked": trusted}
        facts.update(seq=head.seq, time=times.show(head.time), checkpoints=kept)
        facts.update(records=verified.records, events=verified.events)
        facts.update(lost=sum(losses.lost.values()), lost_unknown=bool(losses.unknown))
        facts.update(lost_by_run=losses.lost, lost_unknown_runs=losses.unknown)
        facts.update(incomplete_calls=losses.incomplete_calls, open_runs=losses.open_runs)
        facts.update(follows=losses.follows)
        click.echo(json.dumps({**facts, "pruned_through": cut.get("through")}))
        return
    click.echo(f"ok: {verified.records:,} records, {verified.events:,} of them events")
    click.echo(inert(f"signed up to record {head.seq} at {times.show(head.time)} by {head.key}"))
    if cut:
        what = "an extract" if cut["extract"] else f"pruned up to record {cut['through']}"
        click.echo(inert(f"{what} at {times.show(cut['time'])}: {cut['reason']}"))
    for line in _of_losses(losses):
        click.echo(inert(line))
    if kept:
        click.echo("it holds the checkpoint" if kept == 1 else f"it holds all {kept} checkpoints")
    if not trusted:
        click.echo("that key came with the records; give --key to check whose it is")


def _of_losses(losses: Losses) -> Iterator[str]:
    def named(runs: Sequence[str]) -> str:
        more = f" and {len(runs) - _RUNS_NAMED:,} more" if runs[_RUNS_NAMED:] else ""
        return f"run{'s' if runs[1:] else ''} {', '.join(runs[:_RUNS_NAMED])}{more}"

    if lost_one := losses.follows:
        yield (
            f"INCOMPLETE: this store took the place of store {lost_one['store']}, which was damaged"
            f" or deleted at record {lost_one['seq']}"
        )
    if losses.lost:
        lost = counted(sum(losses.lost.values()), "event")
        yield f"INCOMPLETE: {lost} lost, in {named(list(losses.lost))}"
    if losses.unknown:
        yield f"INCOMPLETE: an unknown number of events may be lost, in {named(losses.unknown)}"
    if losses.incomplete_calls:
        yield f"INCOMPLETE: {counted(losses.incomplete_calls, 'call')} may lack events"
    if losses.open_runs:
        yield f"{counted(losses.open_runs, 'run')} without an end, and so without a count of losses"


@click.command()
@click.option("--public-key", is_flag=True, help="Print the key that `verify --key` takes instead.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)  # it always is
@click.pass_obj
def checkpoint(layout: Layout, public_key: bool) -> None:
    """Print the chain's signed head, to keep on another machine."""
    _ensure_signing(layout)
    if public_key:
        database.open_to_read(layout.store).close()
        click.echo(keys.public_pem(keys.Signer(layout).public), nl=False)
    else:
        operator.await_changes(layout)
        click.echo(json.dumps(checkpoints.take(layout).to_json()))


def _ensure_signing(layout: Layout) -> None:
    ensure_access(keys.private_path(layout))
    ensure_access(layout.root, layout.store, write=True)


@click.command()
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "csv", "ocsf", "otlp"]), help="[jsonl]"
)
@click.option(
    "--only", type=click.Choice(exports.KINDS), help="One kind of record [all; for CSV, events]."
)
@click.option("--bundle", metavar="FILE", help="Write evidence that verifies on another machine.")
@click.option(
    "--run",
    "runs",
    metavar="RUN",
    multiple=True,
    help="An id, a unique prefix, a name or `last`. With --bundle it may repeat.",
)
@filter_options_but_run
@click.pass_obj
def export(
    layout: Layout,
    /,
    form: str | None,
    only: exports.ExportKind | None,
    bundle: str | None,
    runs: tuple[str, ...],
    **filters: "Unpack[Filters]",
) -> None:
    """Print records for other tools, or write a signed bundle."""
    if bundle is not None:
        if form or only or any(v is not None and v is not False for v in filters.values()):
            raise click.UsageError("a bundle holds the whole store, or with --run whole runs")
        _write_bundle(layout, bundle, runs)
        return
    if len(set(runs)) > 1:
        raise click.UsageError("--run may repeat only with --bundle")
    filters["run"] = runs[0] if runs else None
    kinds: Sequence[exports.ExportKind] = exports.KINDS
    if form in ("ocsf", "otlp"):
        kinds = ocsf.KINDS if form == "ocsf" else traces.KINDS
    if only and only not in kinds:
        lack = "OCSF has no class" if form == "ocsf" else "a trace has no span"
        raise click.UsageError(f"{lack} for {only}; export them as jsonl or csv")
    if only or form == "csv":
        kinds = [only or "events"]
    if "changes" in kinds:
        operator.await_changes(layout)
    with reading(layout) as reader, Meter(not sys.stdout.isatty()) as meter:
        found = exports.records(reader, kinds, filters, meter)
        if form == "csv":
            with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as out:
                exports.write_csv(kinds[0], found, out)
        elif form == "ocsf":
            exports.write_lines(map(ocsf.Translator(reader).translate, found), sys.stdout)
        elif form == "otlp":
            sys.stdout.writelines(f"{line}\n" for line in traces.requests(reader, found))
        else:
            exports.write_jsonl(found, sys.stdout)
        sys.stdout.flush()
        note_losses(reader, filters["run"])


def _write_bundle(layout: Layout, path: str, runs: Sequence[str]) -> None:
    _ensure_signing(layout)
    if os.path.realpath(path).startswith((layout.store, layout.keys + "/")):
        raise AgentwatchError(f"{path} is part of the installation; name another file")
    operator.await_changes(layout)
    try:
        with (
            database.explained(layout.store),
            Meter() as meter,
            bundles.made(layout, runs, meter) as (file, verified),
        ):
            try:
                with sudo.as_caller(), open(path, "wb", opener=_private) as out:
                    shutil.copyfileobj(file, out)
            except OSError as error:
                raise AgentwatchError(f"cannot write {path}: {error.strerror}") from None
    except Broken as broken:
        _refuse("no bundle was made", broken)
    click.echo(
        inert(f"{path}: {verified.records:,} records, signed by {verified.head.key}")
        + "\n`agentwatch checkpoint --public-key` prints the key for `verify --key`",
        err=True,
    )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _refuse(consequence: str, broken: Broken) -> NoReturn:
    problem = inert(str(broken))
    click.echo(f"agentwatch: {consequence}, as the store does not verify: {problem}", err=True)
    sys.exit(1)


def _bytes(text: str) -> int:
    try:
        return sizes.in_bytes(text)
    except ValueError as error:
        raise AgentwatchError(str(error)) from None


@click.command()
@click.option(
    "--older-than", metavar="AGE", callback=converted(times.duration), help="Such as 12h or 30d."
)
@click.option(
    "--max-size", metavar="SIZE", callback=converted(_bytes), help="Such as 500MB or 2GiB."
)
@click.option("--unshipped", is_flag=True, help="Also remove what `ship` has yet to deliver.")
@click.option("--for-daemon", is_flag=True, hidden=True)
@click.pass_obj
def prune(
    layout: Layout, older_than: int | None, max_size: int | None, unshipped: bool, for_daemon: bool
) -> None:
    """Remove the oldest records, and the files kept for their undo. What remains still verifies."""
    if older_than is None and max_size is None:
        raise click.UsageError("give --older-than, --max-size or both")
    _ensure_signing(layout)
    if for_daemon:  # which blocks signals for a thread of its own to take
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.nice(_NICE)
    elif os.path.exists(layout.store) and not database.is_full(layout.root):
        operator.await_changes(layout)
    if os.path.exists(layout.store):
        room.make_some(layout.store)
    with reading(layout) as reader:
        behind = None if unshipped else cursor.slowest(layout, reader.store_id())
    before = None if older_than is None else time.time_ns() - older_than
    limit = behind[1].seq if behind else END
    try:
        with Meter() as meter:
            done = pruning.prune(
                layout,
                before=before,
                max_size=max_size,
                limit=limit,
                progress=meter,
                tell=lambda text: click.echo(f"agentwatch: {inert(text)}", err=True),
            )
    except Broken as broken:
        _refuse("nothing was pruned", broken)
    with reading(layout) as reader:
        released = retention.prune(layout, reader, before)
    if done.through:
        click.echo(
            f"pruned up to record {done.through}: {done.events:,} events gone,"
            f" {done.size_before:,} bytes down to {done.size:,}"
        )
    elif not released.runs:
        click.echo("nothing to prune")
    if released.runs:
        runs = counted(released.runs, "run")
        click.echo(f"{runs} can no longer be undone: {released.size:,} bytes of kept files gone")
    if behind and done.held_back:
        path, waiting = behind
        problem = (
            f"records after {waiting.seq} were kept, as {waiting.name} has yet to get them;"
            f" ship them, pass --unshipped, or remove {path} to forget that destination"
        )
    elif max_size is not None and done.size > max_size:
        problem = f"{done.size:,} bytes remain: policies, open runs and their calls are kept"
    else:
        return
    click.echo(f"agentwatch: {inert(problem)}", err=True)
    sys.exit(1)
