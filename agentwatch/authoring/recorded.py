"""Runs out of the store, in the form that `policy learn` and `policy simulate` take."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from agentwatch.authoring.history import History
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.binding.network import LocalNetwork
from agentwatch.policy.bound import Bound
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.store import sessions
from agentwatch.store.query.flows import flows, is_counted
from agentwatch.store.query.reader import Reader

_SEARCHED = 2000  # runs


def histories(reader: Reader, layout: Layout, names: Sequence[str]) -> Iterator[History]:
    """The named runs, each once, or with no names all of them."""
    head, network = reader.head(), LocalNetwork()
    runs = {run.id: run for run in (map(reader.find_run, names) if names else reader.runs())}
    if not runs:
        raise AgentwatchError("no run has been recorded; make one with `agentwatch run --audit`")
    for run in runs.values():
        yield _history(reader, layout, run.exact(), head, network)


def _history(reader: Reader, layout: Layout, run: Run, head: int, network: LocalNetwork) -> History:
    hashes = [run.policy_sha256, *(each["policy_sha256"] for each in run.reloads)]
    stored = {sha256: reader.bound(run.id, sha256) for sha256 in hashes}
    if None in stored.values():
        raise AgentwatchError(f"the store no longer holds the policy of run {run.id}")
    policies = {sha256: Bound.from_json(data) for sha256, data in stored.items()}
    first = policies[hashes[0]]
    here = replace(Machine.here(state_dir=layout.root), cwd=first.cwd, home=first.home)
    machine = Machine.from_json({**here.to_json(), **first.machine, "command": run.command})
    calls = {call.uid: call.exact() for call in reader.calls(run=run.id, through=head)}

    def events() -> Iterator[Event]:
        return map(Event.exact, reader.events(run=run.id, through=head))

    readings = partial(flows, reader, every_reading=True, run=run.id, through=head)
    counted = readings if is_counted(reader, run.id) else None
    alerts = tuple(each for each in reader.incidents(run=run.id, through=head) if each.alert)
    number = reader.number_of_run(run.id)

    def elsewhere(call: Call, after: int) -> list[sessions.Counted]:
        session = call.more.get("session_key", call.session)
        key = sessions.HistoryKey.of(call.origin, session, run.user, number)
        return sessions.counted(
            reader.db, key, between=(after, call.begin_seq), but_run=number, is_stored=True
        )

    return History(run, machine, policies, calls, events, network, counted, alerts, elsewhere)


def earlier_runs(reader: Reader, run: Run, most: int) -> list[str]:
    """The ids of one agent's last runs before this: of its name, or else its command and folder."""

    def agent(one: Run) -> object:
        return one.user, one.name or (one.command, one.cwd)

    before = reader.runs(through=run.begin_seq - 1, last=_SEARCHED)
    return [each.id for each in before if agent(each) == agent(run)][-most:]
