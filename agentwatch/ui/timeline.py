"""History as plain lines, for a pipe."""

import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator

from agentwatch.analysis import first_uses
from agentwatch.analysis.loading import is_loading
from agentwatch.records import outcomes, quoting, times
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.records.waiting import WaitingAction
from agentwatch.ui import file_lines, incident_lines, words
from agentwatch.ui.feeds.follower import Live
from agentwatch.ui.feeds.steps import AlertStep, CallStep, EventStep, RunStep, Step

_REMEMBERED = 100_000  # steps of runs and calls that have been said
_LOOK_EVERY = 0.25  # seconds


def follow(
    live: Live, waiting: Callable[[], list[WaitingAction]], *, loading: bool = False
) -> Iterator[str]:
    """Never ends. Each step is said once, though a call that changes brings all of its steps."""
    said: OrderedDict[tuple[str, int], None] = OrderedDict()
    teller = _Teller(loading)

    def is_new(step: Step) -> bool:
        if isinstance(step, EventStep | AlertStep):
            return True
        known = (key := (step.kind, step.record.begin_seq)) in said
        said[key] = None
        if len(said) > _REMEMBERED:
            said.popitem(last=False)
        return not known

    announced: set[str] = set()
    while True:
        skipped = live.skipped
        yield from teller.lines(filter(is_new, live.look()))
        yield from _changes(live)
        if live.skipped > skipped:
            yield f"({live.skipped - skipped:,} events not shown; `agentwatch events` has them)"
        actions = waiting()
        yield from (_waiting(action) for action in actions if action.id not in announced)
        announced = {action.id for action in actions}
        time.sleep(_LOOK_EVERY)


def lines(steps: Iterable[Step], *, loading: bool = False) -> Iterator[str]:
    """Each line names its call, as calls overlap. Loading is counted where its call or run ends."""
    return _Teller(loading).lines(steps)


class _Teller:
    def __init__(self, loading: bool) -> None:
        self._loading = loading
        self._folded: Counter[str | None] = Counter()
        self._runs: dict[str | None, Run] = {}

    def lines(self, steps: Iterable[Step]) -> Iterator[str]:
        for step in steps:
            who, said = self._tell(step)
            yield from (_line(step.time, who, text) for text in said)

    def _tell(self, step: Step) -> tuple[str | None, list[str]]:
        """The id of the step's call, and the lines to say."""
        if isinstance(step, EventStep):
            event = step.record
            if self._loading or not is_loading(event):
                return event.call, [_event(event)]
            self._folded[event.call_uid or event.run] += 1
            return None, []
        if isinstance(step, AlertStep):
            return step.record.call, [f"ALERT  {incident_lines.alert(step.record)}"]
        if isinstance(step, RunStep):
            self._runs[step.record.id] = step.record
            signals = (f"signal {words.signal_text(one)}" for one in step.record.signals or ())
            who, key, said = None, step.record.id, [*signals, _run(step)]
        else:
            call = step.record
            who, key, said = call.id, call.uid, _call(step, self._runs.get(call.run))
        if step.kind in ("run_end", "call_end") and (count := self._folded.pop(key, 0)):
            said[-1] += f" ({outcomes.counted(count, 'loading event')} folded)"
        return who, said


def _line(moment: str, call: str | None, text: str) -> str:
    return f"{times.clock(moment, precise=True)}  {quoting.name(call or '-'):<10}  {text}"


def _changes(live: Live) -> Iterator[str]:
    changed, undos = live.take_changes()
    now = times.show(time.time_ns())
    for (run, uid), tally in changed.items():
        call = live.reader.find_call(uid).id if uid and live.reader else None
        yield _line(now, call, f"changed {outcomes.changed(tally)} in run {run}")
    yield from (
        _line(undo.time, None, f"{undo.id}: {file_lines.undo_text(undo)}") for undo in undos
    )


def _waiting(action: WaitingAction) -> str:
    return _line(action.since, action.call, f"WAITING for approval {action.id}: {action.deed()}")


def _run(step: RunStep) -> str:
    run = step.record
    if step.kind == "run_end":
        losses = [f"{run.lost:,} events lost"] if run.lost or not run.lost_unknown else []
        losses += [outcomes.unknown_loss(run)] if run.lost_unknown else []
        return f"run {quoting.name(run.id)} ended: {outcomes.run_end(run)}, {', '.join(losses)}"
    return (
        f"run {words.run_title(run)} began {words.moment(run.started)}"
        f" ({quoting.name(run.mode)}, {quoting.name(run.engine)} engine):"
        f" {quoting.command(run.command)}"
        f"{' (older events were pruned)' if run.pruned else ''}"
    )


def _call(step: CallStep, run: Run | None) -> list[str]:
    call = step.record
    if step.kind == "call_end":
        signals = [f"signal {words.signal_text(signal)}" for signal in call.signals]
        ended = f"call ended after {words.duration(call.started, call.ended or step.time)}"
        told = [f"{label:<6} | {line}" for label, line in words.told(call)]
        return [*told, *signals, f"{ended}: {call.outcome}" if call.outcome else ended]
    if step.kind == "call_decided":
        return [outcomes.decision(call, run)]
    asked = f"call {words.caller(call)} {quoting.arguments(call.args)}"
    plain = call.decision == "allow" and not call.pending
    return [asked] if plain else [asked, outcomes.decision(call, run)]


def _event(event: Event) -> str:
    breach = event.is_breach
    parts = [f"{'BREACH' if breach else '':<6} {event.op:<7} {outcomes.long_target(event)}"]
    if event.count > 1:
        parts.append(f"({event.count:,} times)")
    if event.labels:
        parts.append(f"[{words.labels(event)}]")
    parts += [outcomes.long_result(event), words.rule(event.rule) if breach else ""]
    return "  ".join(filter(None, [*parts, first_uses.note(event), f"pid {event.pid}"]))
