"""Starts hooks and shells as Claude Code does, and also as it never should."""

import json
import os
import shlex
import subprocess
import sys

SETTINGS = json.loads(sys.argv[sys.argv.index("--settings") + 1])


def hook(event, tool=None, use_id=None, result=None, **args):
    payload = {"hook_event_name": event, "session_id": "s", "cwd": os.getcwd()}
    payload |= {
        "tool_name": tool,
        "tool_use_id": use_id,
        "tool_input": args,
        "tool_response": result,
    }
    return raw_hook(event, json.dumps(payload))


def raw_hook(event, text):
    program = SETTINGS["hooks"][event][0]["hooks"][0]["command"]
    return subprocess.run([program], input=text, capture_output=True, text=True)


def before(tool, use_id, **args):
    return hook("PreToolUse", tool, use_id, **args)


def after(tool, use_id, result=None, **args):
    return hook("PostToolUse", tool, use_id, result, **args)


def start(command, **options):
    script = f"true && eval {shlex.quote(command)} && pwd -P >| /dev/null"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
    return subprocess.Popen([os.environ["CLAUDE_CODE_SHELL_PREFIX"], script], text=True, **pipes)


def bash(use_id, command, given=""):
    before("Bash", use_id, command=command)
    shell = start(command)
    output, complaint = shell.communicate(given)
    after("Bash", use_id, {}, command=command)
    return [shell.returncode, output, complaint]


def tell(*values):
    print(json.dumps(values), flush=True)
