"""Wording that the terminal report and the HTML page share. All of it is inert."""

import os

from agentwatch.analysis.activity import Process
from agentwatch.records.values import Fields
from agentwatch.ui import words


def grant(granted: Fields) -> str:
    return f"{granted['verb']} {words.clipped(granted['target'], 200)}"


def span(record: Fields) -> str:
    took = words.duration(record["started"], record["ended"]) if record["ended"] else "not ended"
    return f"{words.clock(record['started'], precise=True)}, {took}"


def setting(run: Fields) -> str:
    return words.clipped(
        f"{words.moment(run['started'])}, {run['user']}@{run['machine']}, in {run['cwd']},"
        f" {run['mode']}, {run['engine']} engine, policy {str(run['policy_sha256'])[:12]}"
    )


def process(one: Process) -> str:
    if one.started:
        name = os.path.basename(one.started.get("path") or "?")
        return words.command([name, *(one.started.get("argv") or ())[1:]])
    return words.clipped(os.path.basename(one.last["program"] or "?"))


def outlived(one: Process, call: Fields) -> str:
    if one.exit:
        fate = f"by {words.duration(call['ended'], one.exit['time'])}, {words.ending(one.exit)}"
    else:
        fate = "no exit recorded"
    return f"{process(one)} (pid {one.pid}), {fate}"


def actor(event: Fields) -> str:
    if not event["call_uid"]:
        return words.OUTSIDE
    return f"{words.clipped(event['tool'], 60)} [{words.clipped(event['call'], 60)}]"


def sources(step: Fields, cwd: str | None) -> str:
    """Why a write counts as a possible copy."""
    paths = ", ".join(words.path(path, cwd) for path in step.get("sources", ()))
    return paths and f"may be a copy of {paths}"
