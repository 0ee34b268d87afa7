"""How records read to a person. Every string that leaves here is inert."""

import errno
import json
import os
import re
import signal
from collections.abc import Iterable

from agentwatch.core.text import inert
from agentwatch.records import times
from agentwatch.records.values import Fields

OUTSIDE = "outside any call"

_BARE_ARGUMENT = re.compile(r"[\w@%+=:,./~-]+")
_LONGEST = 2000  # characters of one value; the stored record has the rest


def clock(time: str, *, precise: bool = False) -> str:
    return time[11:23] if precise else time[11:19]


def moment(time: str) -> str:
    return f"{time[:10]} {clock(time)} UTC"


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


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{ending}"


def clipped(text: object, limit: int = _LONGEST) -> str:
    text = str(text)
    return inert(text) if len(text) <= limit else inert(text[:limit]) + "…"


def value(item: object, limit: int = _LONGEST) -> str:
    return clipped(json.dumps(item, ensure_ascii=False), limit)


def arguments(args: object, limit: int = _LONGEST) -> str:
    if not isinstance(args, dict):
        return "" if args is None else value(args, limit)
    return clipped(" ".join(f"{key}={value(item, limit)}" for key, item in args.items()), limit)


def command(argv: Iterable[str]) -> str:
    """Quoted where needed, so that one argument never passes for two."""
    return clipped(
        " ".join(
            a if _BARE_ARGUMENT.fullmatch(a) else json.dumps(a, ensure_ascii=False) for a in argv
        )
    )


def path(name: str, cwd: str | None = None) -> str:
    if cwd and cwd != "/" and (name == cwd or name.startswith(cwd + "/")):
        name = "." + name[len(cwd) :]
    return clipped(name, 4096)


def rule(name: str | None, cwd: str | None = None) -> str:
    return path(name, cwd).removeprefix("./") if name else "no rule"


def endpoint(event: Fields) -> str:
    host, address, port = event.get("host"), event.get("address"), event.get("port")
    place = host or (f"[{address}]" if ":" in (address or "") else address or "")
    text = place if port is None or event["op"] == "resolve" else f"{place}:{port}"
    return clipped(f"{text} ({address})" if host and address else text)


def target(event: Fields, cwd: str | None = None) -> str:
    """What an event acted on."""
    if event["op"] == "exit":
        return f"{clipped(os.path.basename(event.get('program') or '?'))} {ending(event)}"
    parts = [clipped(event[key]) for key in ("syscall", "attempted") if event.get(key)]
    if event.get("path") is not None:
        parts.append(path(event["path"], cwd))
    elif event.get("address") or event.get("host"):
        parts.append(endpoint(event))
    if event.get("new_path"):
        parts.append("→ " + path(event["new_path"], cwd))
    if event.get("target"):
        parts.append(f"(symlink to {clipped(event['target'])})")
    if argv := event.get("argv"):
        name = os.path.basename(argv[0])
        if not os.path.basename(event.get("path") or "").startswith(name):
            parts.append(f"({clipped(name, 40)})")  # what it was started as: `sh` for dash
        if argv[1:]:
            parts.append(command(argv[1:]))
    if event.get("cut"):
        parts.append("(cut)")
    return " ".join(parts)


def ending(event: Fields) -> str:
    number = event.get("signal")
    if not number:
        return f"exit {event.get('exit_code', '?')}"
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def outcome(event: Fields) -> str:
    """What became of an action. Only the kernel's `prevented` lets a breach read as stopped."""
    code = event.get("errno")
    error = errno.errorcode.get(code, str(code)) if code else ""
    how = event["outcome"]
    if event["verdict"] != "breach":
        return "" if how == "ok" else f"{how} {error}".strip()
    if event.get("prevented"):
        return "killed before it took effect" if how == "killed" else "refused"
    if how == "killed":
        return "NOT PREVENTED: killed afterwards"
    if how == "ok":
        return "NOT PREVENTED"
    return f"{'failed by itself' if how == 'failed' else how} {error}".strip()


def took_effect(event: Fields) -> bool:
    return event["outcome"] == "ok" or (event["outcome"] == "killed" and not event.get("prevented"))


def labels(record: Fields) -> str:
    return clipped(", ".join(record.get("labels") or ()))


def caller(call: Fields) -> str:
    """A call in a few words: its tool, its role and the orchestrator's id."""
    role = f" as {clipped(call['role'], 60)}" if call.get("role") else ""
    return f"{clipped(call['tool'], 60)}{role} [{clipped(call['id'], 60)}]"


def run_state(run: Fields) -> str:
    if not run.get("ended"):
        return "running"
    return "ended" if run.get("exit_code") is None else f"exit {run['exit_code']}"


def run_title(run: Fields) -> str:
    return f"{clipped(run['name'], 60)} ({run['id']})" if run.get("name") else str(run["id"])


def under(run: Fields | None, call: Fields) -> Fields:
    """The call, marked if its run only audited: there a call that the gate blocks still runs."""
    return {**call, "audit": True} if run and run["mode"] == "audit" else call


def decision(call: Fields) -> str:
    """What the gate, or the person it asked, said to a call."""
    if call["pending"]:
        return "WAITING for approval"
    said = {"block": "BLOCKED", "constrain": "clamped", "log": "allowed and logged"}
    if call.get("audit"):
        said["block"] = "would be blocked, but ran (audit mode)"
    text = said.get(call["decision"], "allowed")
    if call.get("approver"):
        verb = "rejected" if call["decision"] == "block" else "approved"
        if call["reason"] != f"{verb} by {call['approver']}":
            text += f", {verb} by {clipped(call['approver'], 60)}"
    return f"{text}: {clipped(call['reason'])}" if call["reason"] else text


def signal_text(found: Fields) -> str:
    return clipped(f"{found.get('kind')}: {found.get('detail')}")
