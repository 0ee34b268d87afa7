"""`agentwatch policy learn`, `simulate` and `schema`."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from agentwatch.cli.policies.policy_files import loaded
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records.outcomes import counted, short_target

if TYPE_CHECKING:
    from agentwatch.authoring.alerts import TriedAlert
    from agentwatch.authoring.history import History
    from agentwatch.authoring.simulate import Difference
    from agentwatch.store.query.reader import Reader

_EVENT_FIELDS: tuple[str, ...] = (
    "seq",
    "time",
    "op",
    "path",
    "new_path",
    "argv",
    "address",
    "port",
    "host",
)
_EVENT_FIELDS += ("method", "url", "status", "secret", "withheld")
_SHOWN = 10  # lines for one tool, op and rule; --json has them all
_RUN = "An id, a unique prefix, a name or `last`; may repeat."


@click.command()
@click.option("--run", "runs", metavar="RUN", multiple=True, help=f"{_RUN} [default: last]")
@click.option("--pin", is_flag=True, help="Pin each tool to the source hash that it had.")
@click.pass_obj
def learn(layout: Layout, runs: tuple[str, ...], pin: bool) -> None:
    """Print a policy that grants what recorded runs did, and little else.

    Credentials, and what the runs' own policy forbade or stopped, are listed but not granted.
    """
    from agentwatch.authoring.learn import learn_from
    from agentwatch.cli.support.store_access import reading

    with reading(layout) as reader:
        learned = learn_from(list(_histories(reader, layout, runs or ["last"])), pin=pin)
    sys.stdout.buffer.write(learned.text.encode())
    sys.stdout.flush()
    if learned.withheld:
        count = counted(learned.withheld, "thing")
        click.echo(f"agentwatch: {count} not granted; see REVIEW at the policy's end", err=True)


@click.command()
@click.argument("file")
@click.option("--run", "runs", metavar="RUN", multiple=True, help=f"{_RUN} [default: all]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, one a call or event.")
@click.pass_obj
def simulate(layout: Layout, file: str, runs: tuple[str, ...], as_json: bool) -> None:
    """Judge stored history under FILE, and list what would change, be stopped or raise an alert.

    Exit 1 if it has a breach or a block. Nothing is run, and no daemon is needed.
    """
    from agentwatch.authoring.alerts import tried
    from agentwatch.authoring.simulate import outcomes, unseen_requests
    from agentwatch.cli.support.store_access import reading

    document = loaded(file)
    totals: Counter[str] = Counter()
    with reading(layout) as reader:
        for history in _histories(reader, layout, runs):
            groups: dict[tuple[object, ...], _Group] = defaultdict(_Group)
            compiled = history.compiled(document)
            for host in unseen_requests(history, compiled):
                gap = f"has no record of its requests to {host}, so `http` rules were not tried"
                click.echo(inert(f"agentwatch: run {history.run.id} {gap}"), err=True)
            for outcome in outcomes(history, compiled):
                totals.update([outcome.now, *["change"] * (outcome.was != outcome.now)])
                if as_json:
                    print(json.dumps(_record(history.run.id, outcome)))
                else:
                    count = outcome.event.count if outcome.event else 1
                    groups[_kind(outcome)].add(_line(outcome), count, outcome.is_stopped)
            for alert in tried(history, compiled):
                totals.update([alert.now, *["change"] * (alert.was != alert.now)])
                if as_json:
                    print(json.dumps(_alert_record(history.run.id, alert)))
                else:
                    groups[alert.was, alert.now, alert.alert].add(_alert_line(alert), 1, False)
            totals["run"] += 1
            if groups:
                click.echo(inert(f"run {history.run.id} {history.run.name or ''}".rstrip()))
            for group in sorted(groups.values(), key=lambda group: not group.is_stopped):
                group.show()
    if not as_json:
        words = ["change", "breach", "block", *["alert"] * bool(totals["alert"])]
        counts = ", ".join(counted(totals[word], word) for word in words)
        click.echo(inert(f"{counted(totals['run'], 'run')} under {document.name}: {counts}"))
    sys.exit(1 if totals["breach"] or totals["block"] else 0)


@click.command()
def schema() -> None:
    """Print the JSON Schema of policy files, for editors."""
    from agentwatch.policy.language.json_schema import text

    sys.stdout.write(text())


def _histories(reader: "Reader", layout: Layout, names: Sequence[str]) -> Iterator["History"]:
    from agentwatch.authoring.recorded import histories

    for history in histories(reader, layout, names):
        for gap in history.gaps():
            click.echo(inert(f"agentwatch: run {history.run.id} {gap}"), err=True)
        yield history


class _Group:
    def __init__(self) -> None:
        self.is_stopped = False
        self._lines: Counter[str] = Counter()
        self._more = 0

    def add(self, line: str, count: int, is_stopped: bool) -> None:
        self.is_stopped = is_stopped
        if line in self._lines or len(self._lines) < _SHOWN:
            self._lines[line] += count
        else:
            self._more += count

    def show(self) -> None:
        for line, count in self._lines.items():
            click.echo(f"  {inert(line)}{f'  x{count}' * (count > 1)}")
        if self._more:
            click.echo(f"  and {self._more} more like these, which --json lists")


def _kind(outcome: "Difference") -> tuple[object, ...]:
    call, event, was, now, _, reason = outcome
    return was, now, reason, call and call.tool, event and event.op


def _line(outcome: "Difference") -> str:

    call, event, was, now, _, reason = outcome
    change = f"still {now}" if was == now else f"{was} -> {now}"
    who = f"{call.tool} {call.id}" if call else "orchestrator"
    what = f"{event.op} {short_target(event)}" if event else "the call"
    what = " with ".join([what, *(event.secrets if event else ())])
    return f"{change:<15}  {who}: {what}  ({reason})"


def _alert_line(alert: "TriedAlert") -> str:
    change = "still alert" if alert.was == alert.now else f"{alert.was} -> {alert.now}"
    who = f"{alert.call.tool} {alert.call.id}" if alert.call else "orchestrator"
    where = f", {alert.rule}" if alert.rule else ""
    return f"{change:<15}  {who}: {alert.summary}  ({alert.alert}, {alert.severity}{where})"


def _alert_record(run: str, alert: "TriedAlert") -> dict[str, Any]:
    from agentwatch.records import values

    call, fields = alert.call, alert._asdict()
    fields |= {"call": call and call.id, "call_uid": call and call.uid}
    fields |= {"tool": call and call.tool, "role": call and call.role}
    fields["reason"] = f"{alert.alert}: {alert.summary}"
    return values.with_exact({"kind": "alert", "run": run, **fields})


def _record(run: str, outcome: "Difference") -> dict[str, Any]:
    from agentwatch.records import values

    call, event = outcome.call, outcome.event.to_json() if outcome.event else {}
    fields = {
        "kind": "event" if event else "call",
        "run": run,
        "call": call and call.id,
        "call_uid": call and call.uid,
        "tool": call and call.tool,
        "role": call and call.role,
        **{name: event[name] for name in (*_EVENT_FIELDS, "count") if name in event},
        "was": outcome.was,
        "now": outcome.now,
        "rule": outcome.rule,
        "reason": outcome.reason,
    }
    return values.with_exact(fields)
