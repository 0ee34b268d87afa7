"""History as plain lines, for a pipe."""

import time
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator

from agentwatch.analysis.loading import is_loading
from agentwatch.records.values import Fields
from agentwatch.ui import words
from agentwatch.ui.feeds.follower import Live
from agentwatch.ui.feeds.steps import Step

_REMEMBERED = 100_000


def follow(live: Live, *, loading: bool = False) -> Iterator[str]:
    """Never ends. Each step is said once, though a call that changes brings all of its steps."""
    said: OrderedDict[tuple[str, int], None] = OrderedDict()
    teller = _Teller(loading)

    def is_new(step: Step) -> bool:
        if step.kind == "event":
            return True
        known = (key := (step.kind, step.record["begin_seq"])) in said
        said[key] = None
        if len(said) > _REMEMBERED:
            said.popitem(last=False)
        return not known

    while True:
        skipped = live.skipped
        yield from teller.lines(filter(is_new, live.look()))
        if live.skipped > skipped:
            yield f"({live.skipped - skipped:,} events not shown; `agentwatch events` has them)"
        time.sleep(0.25)


def lines(steps: Iterable[Step], *, loading: bool = False) -> Iterator[str]:
    """Each line names its call, as calls overlap. Loading is counted where its call or run ends."""
    return _Teller(loading).lines(steps)


class _Teller:
    def __init__(self, loading: bool) -> None:
        self._loading = loading
        self._folded: Counter[str] = Counter()
        self._runs: dict[str, Fields] = {}

    def lines(self, steps: Iterable[Step]) -> Iterator[str]:
        for step in steps:
            who, said = self._tell(step)
            start = f"{words.clock(step.time, precise=True)}  {words.clipped(who or '-', 60):<10}"
            yield from (f"{start}  {text}" for text in said)

    def _tell(self, step: Step) -> tuple[str | None, list[str]]:
        _, kind, record = step
        if kind == "event":
            if self._loading or not is_loading(record):
                return record["call"], [_event(record)]
            self._folded[record["call_uid"] or record["run"]] += 1
            return None, []
        if kind == "run_start":
            self._runs[record["id"]] = record
        if kind.startswith("run"):
            who, key, said = None, record["id"], [_run(record, kind)]
        else:
            call = words.under(self._runs.get(record["run"]), record)
            who, key, said = call["id"], call["uid"], _call(call, kind)
        if kind.endswith("_end") and (count := self._folded.pop(key, 0)):
            said[-1] += f" ({words.counted(count, 'loading event')} folded)"
        return who, said


def _run(run: Fields, kind: str) -> str:
    if kind == "run_end":
        return f"run {run['id']} ended: {words.run_state(run)}, {run['lost']:,} events lost"
    return (
        f"run {words.run_title(run)} began {words.moment(run['started'])}"
        f" ({run['mode']}, {run['engine']} engine): {words.command(run['command'])}"
        f"{' (older events were pruned)' if run.get('pruned') else ''}"
    )


def _call(call: Fields, kind: str) -> list[str]:
    if kind == "call_end":
        signals = [f"signal {words.signal_text(signal)}" for signal in call["signals"]]
        return [*signals, f"call ended after {words.duration(call['started'], call['ended'])}"]
    if kind == "call_decided":
        return [words.decision(call)]
    asked = f"call {words.caller(call)} {words.arguments(call['args'])}"
    plain = call["decision"] == "allow" and not call["pending"]
    return [asked] if plain else [asked, words.decision(call)]


def _event(event: Fields) -> str:
    breach = event["verdict"] == "breach"
    parts = [f"{'BREACH' if breach else '':<6} {event['op']:<7} {words.target(event)}"]
    if event["count"] > 1:
        parts.append(f"({event['count']:,} times)")
    if event.get("labels"):
        parts.append(f"[{words.labels(event)}]")
    parts += [words.outcome(event), words.rule(event["rule"]) if breach else ""]
    return "  ".join(filter(None, [*parts, f"pid {event['pid']}"]))
