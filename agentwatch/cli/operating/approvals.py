"""`approvals`: the calls that wait for a person."""

import json
import os
import pwd

import click

from agentwatch.cli.support import operator
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert


@click.group()
def approvals() -> None:
    """List, approve and reject the calls that wait for a person."""


@approvals.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.pass_obj
def list_waiting(layout: Layout, as_json: bool) -> None:
    """Show each waiting call, with all of its arguments."""
    for call in operator.ask(layout, {"op": "approvals"})["approvals"]:
        if as_json:
            print(json.dumps(call))
            continue
        role = f" as {call['role']}" if call["role"] else ""
        print(inert(f"{call['id']}  {call['tool']}{role}, until {call['deadline'][:19]}Z"))
        print(inert(f"  {json.dumps(call['args'], ensure_ascii=False)}"))


@approvals.command()
@click.argument("id")
@click.pass_obj
def approve(layout: Layout, id: str) -> None:
    """Let a waiting call run."""
    operator.ask(layout, {"op": "approve", "id": id, "approver": _approver()})
    print(f"approved {inert(id)}")


@approvals.command()
@click.argument("id")
@click.pass_obj
def reject(layout: Layout, id: str) -> None:
    """Block a waiting call."""
    operator.ask(layout, {"op": "reject", "id": id, "approver": _approver()})
    print(f"rejected {inert(id)}")


def _approver() -> str:
    return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
