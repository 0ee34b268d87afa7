"""`agentwatch policy`: check, show, explain and reload."""

import contextlib
import json
import os
import re
import sys

import click

from agentwatch.cli.policies import allow, authoring, show
from agentwatch.cli.policies.policy_files import compiled_here, loaded
from agentwatch.cli.support import operator_name
from agentwatch.cli.support.party_names import party_option
from agentwatch.core import wire
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert

_Entry = tuple[str, str | None, str, int]  # of a history

_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_COMMAND = click.option(
    "--command", default="", metavar="CMD", help="The run's command, for builtin:python."
)


@click.group()
def policy() -> None:
    """Write, test and change policies."""


policy.add_command(allow.allow)
policy.add_command(authoring.learn)
policy.add_command(authoring.simulate)
policy.add_command(authoring.schema)
policy.add_command(show.show)


@policy.command()
@click.argument("file")
@_COMMAND
@click.option("--strict", is_flag=True, help="Exit 1 on a warning, unless about a built-in.")
@_JSON
@click.pass_obj
def check(layout: Layout, file: str, command: str, strict: bool, as_json: bool) -> None:
    """Report FILE's errors (exit 2) and warnings, as it would bind here.

    Exit 1 if one of the cases under its `expect` does not hold.
    """
    from agentwatch.authoring import expect, lint
    from agentwatch.cli.support import prevention

    document = loaded(file)
    compiled, machine = compiled_here(document, layout, command)
    cases = expect.results(document.policy.expect, compiled, machine)
    failed = [case for case in cases if not case.holds]
    here = prevention.of_policy(layout, compiled)
    warnings = lint.warnings(compiled, machine) + here.warnings
    own = [warning for warning in warnings if not warning.startswith("builtin:")]
    passed = not failed and not (strict and own)
    if as_json:
        result = {"policy": document.name, "sha256": document.sha256, "ok": passed}
        tried = [{**case._asdict(), "holds": case.holds} for case in cases]
        result |= {"warnings": warnings, "expect": tried, "warden": here.warden, "note": here.note}
        print(json.dumps(result))
    else:
        for warning in warnings:
            print("warning:", inert(warning))
        if here.note:
            print("note:", inert(here.note))
        for where, case, expected, found, reason in failed:
            print(inert(f"failed: {where}: {case} should be {expected} but is {found}: {reason}"))
        tools = len(compiled.bound.tools)
        facts = ["ok" if passed else "not ok", f"{tools} tool{'s' * (tools != 1)}"]
        facts += [f"{len(cases) - len(failed)} of {len(cases)} cases hold"] if cases else []
        print(inert(f"{document.name}: {', '.join(facts)}, sha256 {document.sha256}"))
    sys.exit(0 if passed else 1)


@policy.command()
@click.argument("file")
@click.argument("op")
@click.argument("target")
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[-- ARGV...]")
@click.option("--tool", help="Within a call of this tool, rather than outside calls.")
@click.option("--role", help="The role that makes the call.")
@click.option("--arg", "pairs", metavar="K=V", multiple=True, help="An argument; may repeat.")
@party_option("--user", help="Whom the call is for.")
@party_option("--session", help="Its session. Unless --after is given, the store has its history.")
@click.option(
    "--after",
    "earlier",
    metavar="TOOL[=COUNT]",
    multiple=True,
    help="Calls of this tool were allowed earlier in the session; may repeat.",
)
@click.option("--secret", metavar="NAME", help="The secret that an `http` request uses.")
@_COMMAND
@_JSON
@click.pass_obj
def explain(
    layout: Layout,
    file: str,
    op: str,
    target: str,
    argv: tuple[str, ...],
    tool: str | None,
    role: str | None,
    pairs: tuple[str, ...],
    user: str | None,
    session: str | None,
    earlier: tuple[str, ...],
    secret: str | None,
    command: str,
    as_json: bool,
) -> None:
    """Give the verdict on one action, and its rule. Exit 0 if allowed, else 1.

    OP is exec, read, write, connect, listen, resolve, http, or an event's op such as delete.
    TARGET is a program, a path, HOST:PORT, a URL or unix:PATH, and for http METHOD URL. Nothing is
    run or contacted, but for an OPA server that the policy names.
    """
    from agentwatch.authoring import explain as explaining

    if tool is None and (role or pairs):
        raise click.UsageError("--role and --arg describe a call; name its tool with --tool")
    if tool is None and (user or session or earlier):
        raise click.UsageError("--user, --session and --after describe a call; add --tool")
    compiled, machine = compiled_here(loaded(file), layout, command)
    history = [_earlier(text, role) for text in earlier]
    if session and not earlier and compiled.reads_history:
        history = _stored_history(layout, session)
    found = explaining.explain(
        compiled,
        machine,
        op,
        target,
        argv,
        tool=tool,
        role=role,
        args=_arguments(pairs),
        secret=secret,
        circumstances=explaining.supposing(session, user, history),
    )
    if as_json:
        print(json.dumps(found._asdict()))
    else:
        response = f"; response: {found.response}" if found.response else ""
        print(inert(f"{found.verdict}: {found.op} {found.target}: {found.reason}{response}"))
    sys.exit(0 if found.verdict == "allow" else 1)


def _earlier(text: str, role: str | None) -> _Entry:
    found = re.fullmatch(r"([^=]+)(?:=([0-9]{1,15}))?", text)
    if not found:
        raise click.BadParameter(f"{text!r} is not TOOL or TOOL=COUNT", param_hint="--after")
    return found[1], role, "allow", int(found[2] or 1)


def _stored_history(layout: Layout, session: str) -> list[_Entry]:
    """That of the account whose run has used the session last."""
    from agentwatch.cli.support.store_access import reading
    from agentwatch.store import database, sessions

    with contextlib.suppress(database.NoStore), reading(layout) as reader:
        account = next((run.user for run in reader.runs(session=session, last=1)), None)
        key = sessions.HistoryKey("agent", session, account)
        return [each[1:] for each in sessions.counted(reader.db, key)]
    return []


def _arguments(pairs: tuple[str, ...]) -> dict[str, object]:
    """A value that is a JSON number, boolean, list or object is read as one."""
    found: dict[str, object] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not name or not equals or name in found:
            raise click.BadParameter(f"{pair!r} is not a new NAME=VALUE", param_hint="--arg")
        try:
            found[name] = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            found[name] = text
    return found


@policy.command()
@click.argument("run")
@click.argument("file")
@operator_name.why_option
@click.pass_obj
def reload(layout: Layout, run: str, file: str, why: str | None) -> None:
    """Swap a live run's policy for FILE. Open calls keep their grants.

    Exit 1 if it cannot take effect; the run then keeps the policy that it has.
    """
    from agentwatch.cli.support import sudo
    from agentwatch.store.query.reader import Reader

    sudo.ensure_root()
    with Reader(layout) as reader:
        run_id = reader.find_run(run).id
    with wire.connect(layout.operator_socket) as sock:
        request = {"op": "reload", "run": run_id, "policy": file, "cwd": os.getcwd()}
        reply = wire.ask(sock, request | {"user": operator_name.who(), "why": why})
    for warning in reply.get("warnings", ()):
        print("warning:", inert(warning), file=sys.stderr)
    if not reply["ok"]:
        print(
            "agentwatch: not reloaded:", *map(inert, reply["reason"].split("\n")), file=sys.stderr
        )
        sys.exit(1)
    print(inert(f"run {run_id} is now under {file}"))
