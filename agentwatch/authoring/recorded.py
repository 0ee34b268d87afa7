"""Runs out of the store, in the form that `policy learn` and `policy simulate` take."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import click

from agentwatch.authoring.history import History, Record
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.daemon.network.resolver import settings
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.bound import Bound
from agentwatch.records import values
from agentwatch.store.query.reader import Reader


def histories(reader: Reader, layout: Layout, names: Sequence[str]) -> Iterator[History]:
    """The named runs, each once, or with no names all of them."""
    head, hosts = reader.head(), _hosts()
    runs = {run["id"]: run for run in (map(reader.find_run, names) if names else reader.runs())}
    if not runs:
        raise AgentwatchError("no run has been recorded; make one with `agentwatch run --audit`")
    for run in runs.values():
        for gap in _gaps(run):
            click.echo(inert(f"agentwatch: run {run['id']} {gap}"), err=True)
        yield _history(reader, layout, _exact(run), head, hosts)


def _gaps(run: Record) -> Iterator[str]:
    if run["ended"] is None:
        yield "has not ended; only what is stored so far counts"
    if run["lost"]:
        yield f"lost {run['lost']} events, which cannot be judged"
    if run.get("pruned"):
        yield "has been pruned, so some of its events may be missing"


def _history(
    reader: Reader, layout: Layout, run: Record, head: int, hosts: dict[str, list[str]]
) -> History:
    hashes = [each["policy_sha256"] for each in (run, *run["reloads"])]
    stored = {sha256: reader.bound(run["id"], sha256) for sha256 in hashes}
    if None in stored.values():
        raise AgentwatchError(f"the store no longer holds the policy of run {run['id']}")
    policies = {sha256: Bound.from_json(data) for sha256, data in stored.items()}
    first = policies[hashes[0]]
    here = replace(Machine.here(state_dir=layout.root), cwd=first.cwd, home=first.home)
    machine = Machine.from_json({**here.to_json(), **first.machine, "command": run["command"]})
    calls = {call["uid"]: _exact(call) for call in reader.calls(run=run["id"], through=head)}

    def events() -> Iterator[Record]:
        return map(_exact, reader.events(run=run["id"], through=head))

    return History(run, machine, policies, calls, events, hosts)


def _exact(record: Record) -> Record:
    for key in record:
        if key.endswith("_b64") and key[:-4] in record:
            record[key[:-4]] = values.exact(record, key[:-4])
    return record


def _hosts() -> dict[str, list[str]]:
    """A name from /etc/hosts is looked up with no query, so an event may not carry it."""
    root = os.open("/", os.O_PATH)
    try:
        listed = settings.read(root).hosts
    finally:
        os.close(root)
    names: dict[str, list[str]] = {}
    for name, addresses in listed.items():
        for address in addresses:
            names.setdefault(address, []).append(name)
    return names
