"""`approvals`: the calls and actions that wait for a person."""

import json
import os
from collections.abc import Iterator

import click

from agentwatch.cli.support import operator, operator_name
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.core.wire import Message
from agentwatch.records import quoting
from agentwatch.records.waiting import WaitingAction


@click.group()
def approvals() -> None:
    """List, approve and reject the calls and actions that wait for a person."""


@approvals.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.pass_obj
def list_waiting(layout: Layout, as_json: bool) -> None:
    """Show each waiting call with all of its arguments, and each waiting action."""
    for waiting in operator.ask(layout, {"op": "approvals"})["approvals"]:
        print(json.dumps(waiting) if as_json else "\n".join(map(inert, _lines(waiting))))


def _lines(waiting: Message) -> Iterator[str]:
    until = f"until {waiting['deadline'][:19]}Z"
    if action := WaitingAction.of(waiting):
        yield f"{action.id}  {action.asker}, in run {action.run}, {until}"
        yield f"  {action.deed()}"
    else:
        role = f" as {waiting['role']}" if waiting["role"] else ""
        run = f", in run {waiting['run']}" if waiting["run"] else ""
        whose = quoting.party(waiting.get("session"), waiting.get("user"))
        yield f"{waiting['id']}  {waiting['tool']}{role}{whose and ' '}{whose}{run}, {until}"
        yield f"  {json.dumps(waiting['args'], ensure_ascii=False)}"


@approvals.command()
@click.argument("id")
@click.option(
    "--for",
    "lasting",
    type=click.Choice(["once", "call", "run"]),
    default="once",
    show_default=True,
    help="How long an action stays allowed.",
)
@click.option("--under", metavar="DIR", help="With --for call or run: allow all of this folder.")
@operator_name.why_option
@click.pass_obj
def approve(layout: Layout, id: str, lasting: str, under: str | None, why: str | None) -> None:
    """Let a waiting call run, or a waiting action go ahead."""
    if under == "":
        raise click.BadParameter("the path is empty", param_hint="--under")
    folder = under and os.path.realpath(under)
    answer = {"approver": operator_name.who(), "why": why, "for": lasting, "under": folder}
    operator.ask(layout, {"op": "approve", "id": id, **answer})
    extent = "" if lasting == "once" else f" for the {lasting}"
    print(inert(f"approved {id}{extent}{f', with all of {folder}' if folder else ''}"))


@approvals.command()
@click.argument("id")
@operator_name.why_option
@click.pass_obj
def reject(layout: Layout, id: str, why: str | None) -> None:
    """Block a waiting call, or refuse a waiting action."""
    operator.ask(layout, {"op": "reject", "id": id, "approver": operator_name.who(), "why": why})
    print(f"rejected {inert(id)}")
