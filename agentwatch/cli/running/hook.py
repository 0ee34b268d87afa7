"""`agentwatch hook`: the PreToolUse hook for Claude Code and Codex CLI."""

import os
import shutil
import signal
import sys
import threading
from typing import NoReturn

import click

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import RUN_AGENTS

# Both agents run the tool when a hook times out, so the hook must give up first.
_TIME_LIMIT = 10


@click.command()
@click.option("--role", help="The role of every call [a subagent's type].")
@click.option("--shell", default="bash", show_default=True, help="The shell that runs commands.")
@click.option(
    "--permission",
    type=click.Choice(["allow", "ask"]),
    help="Skip, or always show, Claude Code's own prompt [leave it to its settings].",
)
def hook(role: str | None, shell: str, permission: str | None) -> None:
    """As an agent's PreToolUse hook, make each of its shell commands a call.

    `agentwatch run` does that by itself for the coding agents that it knows.
    Any fault exits 2, which blocks the command.
    """
    signal.signal(signal.SIGALRM, _time_out)
    signal.alarm(_TIME_LIMIT)
    try:
        _answer(role, shell, permission)
    except AgentwatchError as error:
        raise AgentwatchError(f"the hook blocks this tool call: {error}") from None
    except BaseException as error:  # any status but 2 would let the command run
        raise AgentwatchError(f"the hook failed, and blocks this tool call: {error!r}") from None
    finally:
        signal.alarm(0)


def _answer(role: str | None, shell: str, permission: str | None) -> None:
    from agentwatch.bridges import hook as bridge
    from agentwatch.bridges import jsontext
    from agentwatch.core.client import Client, in_run

    payload = bridge.parse(sys.stdin.buffer.read(bridge.MAX_PAYLOAD + 1))
    if not in_run():
        if os.environ.get("AGENTWATCH_OPTIONAL") == "1":
            return
        raise AgentwatchError("the agent is not in a run; start it with `agentwatch run -- AGENT`")
    agent = bridge.asking_agent(payload)
    if agent and os.path.isdir(f"{RUN_AGENTS}/{agent}"):
        if role:
            ask = {"op": "role", "tid": threading.get_native_id(), "id": payload.get("tool_use_id")}
            if error := Client().request(ask | {"role": role}).get("error"):
                raise AgentwatchError(error)
        if output := bridge.answer_if_wired(payload, permission):
            print(jsontext.dumps(output), flush=True)
        return
    if agent:
        raise AgentwatchError(
            "`run` has not recognised the agent, whose own guards a wrapped command would pass; "
            f"start it with `agentwatch run --agent {agent} -- COMMAND`"
        )
    program = shutil.which(shell)
    if program is None:
        raise AgentwatchError(f"the shell {shell} is not on PATH; name another with --shell")
    if output := bridge.answer(payload, _launcher(), os.path.abspath(program), role, permission):
        print(jsontext.dumps(output), flush=True)


def _launcher() -> list[str]:
    """This same agentwatch, whatever PATH and working folder the command will have."""
    script = os.path.abspath(sys.argv[0])
    if os.path.basename(script) == "agentwatch" and os.access(script, os.X_OK):
        return [script]
    from agentwatch.sandbox.caller import own_command

    return own_command()


def _time_out(*_: object) -> NoReturn:
    raise AgentwatchError(f"no whole payload came on stdin in {_TIME_LIMIT} s")
