"""Two clients of the relay: the real SDK's, and one that sends raw messages."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.installation import AGENTWATCH, PATIENCE

PROGRAMS = Path(__file__).parent / "programs"

MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {
        "extensions": {"io.modelcontextprotocol/tasks": {}}
    },
}
PLAIN = """
    version: 1
    extends: [builtin:python]
    on_forbidden: kill
    everywhere: {forbid: {connect: ["127.0.0.1:9"]}}
    tools:
      list: {}
      hang: {}
      crash: {}
      garble: {}
      consult: {}
      replay: {}
      fetch: {taints: [web]}
      execute: {refuses: [web]}
      pay: {roles: [Clerk], approval: true}
      form:
        approval: true
        args: {path: {within: ./notes}, days: {max: 90, otherwise: constrain}}
        allow: {read: ["{path}"]}
      later: {args: {path: {within: ./notes}}, allow: {read: ["{path}"]}}
"""


def session(work, python, steps, *server, env=None):
    """The results of the steps, as programs/mcp_client.py takes them, and what was on stderr."""
    command = [python, PROGRAMS / "mcp_client.py", json.dumps(steps), *server]
    done = subprocess.run(
        command, cwd=work, env=env, text=True, capture_output=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def write_notes(work):
    (work / "notes").mkdir()
    for name, text in {"notes/a.txt": "alpha", "notes/b.txt": "beta", "key.txt": "hunter2"}.items():
        (work / name).write_text(text)


class RawClient:
    def __init__(self, process):
        self.process = process

    def send(self, message):
        text = message if isinstance(message, str) else json.dumps({"jsonrpc": "2.0", **message})
        print(text, file=self.process.stdin, flush=True)

    def call(self, number, tool, params=None, **arguments):
        params = {"name": tool, "arguments": arguments, **(params or {})}
        self.send({"id": number, "method": "tools/call", "params": params})

    def cancel(self, number):
        self.send({"method": "notifications/cancelled", "params": {"requestId": number}})

    def receive(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def ask(self, method, **params):
        self.send({"id": method, "method": method, "params": params})
        reply = self.receive()
        assert reply["id"] == method
        return reply.get("result") or reply

    def text(self):
        reply = self.receive()
        return reply["id"], reply["result"]["content"][0]["text"]


class Client(RawClient):
    """Speaks to programs/plain_server.py, through a relay that is already inside a run."""

    def __init__(self, aw, work):
        shutil.copy(PROGRAMS / "plain_server.py", work / "server.py")
        relay = [AGENTWATCH, "mcp", "--role", "Clerk", "--", sys.executable, "server.py"]
        super().__init__(aw.spawn(*aw.run_args(PLAIN, *relay)))
