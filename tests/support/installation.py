"""A throw-away installation, driven through the command line as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from agentwatch.core import wire
from agentwatch.core.errors import DaemonDown
from agentwatch.core.layout import Layout
from agentwatch.store.query.reader import Reader

ENGINE = os.environ.get("AGENTWATCH_TEST_ENGINE", "auto")
IN_GUEST = os.environ.get("AGENTWATCH_TEST_GUEST") == "1"
PATIENCE = 280 if IN_GUEST else 120
AGENTWATCH = str(Path(sys.executable).with_name("agentwatch"))


def until(condition, what="a condition", patience=PATIENCE / 2):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


class Installation:
    def __init__(self, folder: Path, program: str | None = None):
        self._program = program
        self.folder = folder
        self.state = folder / "state"
        self.layout = Layout(self.state)
        self.work = folder
        self.daemon = None
        self.env = {
            **os.environ,
            "AGENTWATCH_STATE_DIR": str(self.state),
            "AGENTWATCH_ENGINE": ENGINE,
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        }
        self._started = []
        self._policies = 0
        if ENGINE == "bcc":
            from tests.support import bcc

            bcc.seed(self.state)

    @property
    def program(self):
        return self._program or AGENTWATCH  # which `releases.using` swaps

    def start(self):
        with (self.folder / "daemon.out").open("ab") as log:
            self.daemon = subprocess.Popen(
                [self.program, "daemon"],
                env=self.env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        until(lambda: self.daemon.poll() is not None or self.is_up(), "the daemon")
        assert self.daemon.poll() is None, self.log()
        return self

    def kill(self, number=signal.SIGKILL):
        self.daemon.send_signal(number)
        self.daemon.wait(PATIENCE)

    def close(self):
        self.end_started()
        if self.daemon and self.daemon.poll() is None:
            self.kill(signal.SIGTERM)
        if os.path.ismount(self.layout.pins):
            self.cli("unload")

    def end_started(self):
        while self._started:
            with self._started.pop() as process:
                process.kill()

    def is_up(self):
        with contextlib.suppress(DaemonDown, ConnectionError):
            return self.ask("status")
        return None

    def ask(self, op, **fields):
        with wire.connect(self.layout.operator_socket) as sock:
            return wire.ask(sock, {"op": op, **fields})

    def log(self):
        logs = (self.folder / "daemon.out", Path(self.layout.log))
        return "".join(log.read_text(errors="replace") for log in logs if log.exists())

    @property
    def engine(self):
        return self.ask("status")["engine"]

    def cli(self, *args, cwd=None, env=None, check=False, **options):
        """Runs `agentwatch ARGS`, and gives the CompletedProcess with text output."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options = {"timeout": PATIENCE, "capture_output": True, **self._how(cwd, env), **options}
        done = subprocess.run([self.program, *map(str, args)], **options)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def spawn(self, *args, cwd=None, env=None, **options):
        """Starts `agentwatch ARGS` with pipes. It is killed when the test ends."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [self.program, *map(str, args)], **{**pipes, **self._how(cwd, env), **options}
        )
        self._started.append(process)
        return process

    def policy(self, text):
        """Writes a policy file, outside the working folder."""
        self._policies += 1
        path = self.folder / f"policy{self._policies}.yaml"
        path.write_text(textwrap.dedent(text))
        return path

    def run_args(self, policy, *command, flags=()):
        """`policy` is a file's text, a Path, or None for the default."""
        path = self.policy(policy) if isinstance(policy, str) else policy
        return ["run", *(["--policy", path] if path else []), *flags, "--", *command]

    def run(self, policy, *command, flags=(), **options):
        return self.cli(*self.run_args(policy, *command, flags=flags), **options)

    def script(self, source, cwd=None):
        """The command that runs `source` as agent.py in the working folder."""
        (Path(cwd or self.work) / "agent.py").write_text(textwrap.dedent(source))
        return [sys.executable, "agent.py"]

    def python(self, policy, source, *args, **options):
        return self.run(policy, *self.script(source, options.get("cwd")), *args, **options)

    def spawn_python(self, policy, source, *args, flags=(), **options):
        command = self.script(source, options.get("cwd"))
        return self.spawn(*self.run_args(policy, *command, *args, flags=flags), **options)

    def listing(self, *args):
        """What a command prints with --json."""
        done = self.cli(*args, "--json", check=True)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def runs(self, **fields):
        return self._read("runs", None, fields)

    def calls(self, run="last", **fields):
        return self._read("calls", run, fields)

    def events(self, run="last", **fields):
        """The run's events whose fields have these values."""
        return self._read("events", run, fields)

    def breaches(self, run="last", **fields):
        return self._read("events", run, fields, breaches=True)

    def incidents(self, run="last", **fields):
        return self._read("incidents", run, fields)

    def alerts(self, run="last"):
        """The summary of each."""
        return [each["summary"] for each in self.incidents(run) if each["alert"]]

    def _read(self, kind, run, fields, **filters):
        with contextlib.suppress(DaemonDown, ConnectionError):
            self.ask("flush")
        wanted = {key: str(v) if isinstance(v, Path) else v for key, v in fields.items()}
        with Reader(self.layout) as reader:
            records = (record.to_json() for record in reader.listing(kind, run=run, **filters))
            return [r for r in records if all(r.get(key) == v for key, v in wanted.items())]

    def _how(self, cwd, env):
        return {
            "cwd": cwd or self.work,
            "env": {**self.env, **(env or {})},
            "text": True,
            "errors": "surrogateescape",
        }
