"""Names, rules and lengths of time as screens and reports show them. All of it is inert."""

from agentwatch.core.text import inert
from agentwatch.records import quoting, times
from agentwatch.records.call import Call, Signal
from agentwatch.records.event import Event
from agentwatch.records.run import Run

OUTSIDE = "outside any call"


def moment(time: str) -> str:
    return f"{times.date(time)} {times.clock(time)} UTC"


def seconds_between(start: str, end: str) -> float:
    return (times.parse(end) - times.parse(start)) / times.SECOND


def duration(start: str, end: str) -> str:
    seconds = max(seconds_between(start, end), 0)
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def rule(name: str | None, cwd: str | None = None) -> str:
    return quoting.path(name, cwd).removeprefix("./") if name else "no rule"


def labels(record: Call | Event) -> str:
    return quoting.clipped(", ".join(record.labels or ()))


def caller(call: Call) -> str:
    """A call in a few words: its tool, its role, the orchestrator's id and whose it is."""
    role = f" as {quoting.name(call.role)}" if call.role else ""
    whose = quoting.party(call.session, call.user)
    return f"{quoting.name(call.tool)}{role} [{quoting.name(call.id)}] {whose}".rstrip()


def told(call: Call) -> list[tuple[str, str]]:
    """What the model was told, as far as it is stored. Each line has a label."""
    label = "result" if call.outcome == "returned" else "error"
    result = [] if call.result is None else (call.result + "…" * call.result_cut).split("\n")
    said = [(label, line) for line in result]
    said += (("notice", line) for line in (call.notice or "").splitlines())
    return [(label, inert(line)) for label, line in said]


def run_title(run: Run) -> str:
    shown = quoting.name(run.id)  # in a bundle, anyone may have chosen it
    return f"{quoting.name(run.name)} ({shown})" if run.name else shown


def signal_text(signal: Signal) -> str:
    return quoting.clipped(f"{signal['kind']}: {signal['detail']}")
