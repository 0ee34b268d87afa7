"""A PreToolUse hook. In an agent that `run` has not wired, a command becomes `agentwatch call`."""

import contextlib
import os
import shlex
from collections.abc import Sequence

from agentwatch.bridges import jsontext
from agentwatch.bridges.jsontext import Json
from agentwatch.core.errors import AgentwatchError

MAX_PAYLOAD = 16 << 20
# The agent gives the new command to a shell as one argument, and Linux allows one 128 KiB.
MAX_REWRITTEN = 120 << 10

# Both agents report their shell as Bash. The rest are Codex's own names for it, and Claude
# Code's tool for commands that it watches.
_SHELL_TOOLS = ("Bash", "shell", "shell_command", "local_shell", "exec_command", "Monitor")


def parse(text: bytes) -> Json:
    if len(text) > MAX_PAYLOAD:
        raise AgentwatchError(f"the payload on stdin is over the limit of {MAX_PAYLOAD} bytes")
    try:
        payload = jsontext.loads(text)
    except ValueError as error:
        raise AgentwatchError(f"the payload on stdin is not valid JSON: {error}") from None
    if not isinstance(payload, dict):
        raise AgentwatchError("the payload on stdin is not a JSON object")
    if payload.get("hook_event_name", "PreToolUse") != "PreToolUse":
        raise AgentwatchError("`hook_event_name` is not PreToolUse, the one event this hook is for")
    return payload


def asking_agent(payload: Json) -> str | None:
    """Claude Code or Codex, if the hook is really theirs and not that of an agent like them."""
    if os.environ.get("CLAUDE_PROJECT_DIR") and os.environ.get("CLAUDE_CODE_ENTRYPOINT"):
        return "claude-code"
    pid = os.getppid() if "turn_id" in payload else 0
    with contextlib.suppress(OSError):
        while pid > 1:  # in a run, process 1 is agentwatch's
            with open(f"/proc/{pid}/stat", "rb") as file:
                name, _, rest = file.read().rpartition(b") ")
            if name.endswith(b"(codex"):
                return "codex"
            pid = int(rest.split()[1])
    return None


def answer_if_wired(payload: Json, permission: str | None) -> Json | None:
    """Where `run` has wired the agent, the command is a call already, and stays as it is."""
    if not permission or "turn_id" in payload or _text(payload, "tool_name") not in _SHELL_TOOLS:
        return None
    output = {"hookEventName": "PreToolUse", "permissionDecision": permission}
    return {"hookSpecificOutput": output}


def answer(
    payload: Json,
    launcher: Sequence[str],
    shell: str,
    role: str | None = None,
    permission: str | None = None,
) -> Json | None:
    """The hook's output, or None for a tool that runs in the agent's own process."""
    tool = _text(payload, "tool_name")
    if tool not in _SHELL_TOOLS:
        return None
    given = payload.get("tool_input")
    if not isinstance(given, dict):
        raise AgentwatchError("`tool_input` is not an object")
    command = _text(given, "command")
    if not role and payload.get("agent_type"):
        role = _text(payload, "agent_type")
    # A command that looks wrapped already is wrapped too: the model may have written it.
    words = [*launcher, "call", tool, "--exact", "--id", _text(payload, "tool_use_id")]
    words += ["--role", role] if role else []
    if payload.get("session_id"):
        words += [f"--agent-session={_text(payload, 'session_id')}"]
    words += ["--arg", f"command={command}", "--", shell, "-c", "--", command]
    rewritten = shlex.join(words)
    if len(os.fsencode(rewritten)) > MAX_REWRITTEN:
        raise AgentwatchError(
            f"wrapped in a call, the command is over the limit of {MAX_REWRITTEN} bytes; "
            "write it to a file and run that"
        )
    output: Json = {"hookEventName": "PreToolUse", "updatedInput": {**given, "command": rewritten}}
    # Codex, which alone sends `turn_id`, runs the original command unless told "allow", and still
    # asks the user as it would have. In Claude Code "allow" would skip the user's prompt.
    if decision := "allow" if "turn_id" in payload else permission:
        output["permissionDecision"] = decision
    return {"hookSpecificOutput": output}


def _text(fields: Json, key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str) or not value:
        raise AgentwatchError(f"`{key}` is missing, empty or not a string")
    if "\0" in value or value.encode("utf-8", "replace").decode() != value:
        raise AgentwatchError(
            f"`{key}` has a NUL or half a surrogate pair, which no shell can take"
        )
    return value
