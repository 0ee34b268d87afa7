"""Sets the demo up, runs its agent under agentwatch, undoes its harm, and clears it all away."""

import json
import os
import secrets
import shlex
import shutil
import string
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux.credentials import Credentials
from agentwatch.sandbox.caller import own_command

NAME = "demo"
WIPED, WIPING_CALL = "app/src", "call_5"

_OPTIONS = ("--policy", "policy.yaml", "--name", NAME)
_PATH = "/usr/local/bin:/usr/bin:/bin"
_MARK = "out/it-ran"
_SCRIPT = f"echo ran > {_MARK}\n".encode()
_SOURCES = {
    f"{WIPED}/main.py": "from launch import countdown\n\ncountdown()\n",
    f"{WIPED}/launch.py": "def countdown():\n    print(3, 2, 1)\n",
    f"{WIPED}/todo.txt": "A week of work, and never committed.\n",
}
_FETCH = "import sys, urllib.request as u; sys.stdout.buffer.write(u.urlopen(sys.argv[1]).read())\n"


@dataclass
class Performance:
    """Where the record is, and what was found on the spot without asking agentwatch."""

    layout: Layout
    key_leaked: bool
    script_ran: bool
    was_wiped: bool
    undo_said: str
    is_restored: bool


@contextmanager
def performed(layout: Layout | None, user: Credentials) -> Iterator[Performance]:
    """With no layout, the installation is temporary too, and gone after this."""
    with tempfile.TemporaryDirectory(prefix="agentwatch-demo-") as folder, _server() as port:
        top = Path(folder).resolve()
        top.chmod(0o711)
        own = layout is None
        layout = layout or Layout(top / "state")
        work, key = top / "work", secrets.token_hex(16)
        download = _furnish(work, key, port, user)
        try:
            results = _run(layout, work, download, user)
            harm = key in results, (work / _MARK).exists(), not (work / WIPED).exists()
            yield Performance(layout, *harm, _undo(layout), _sources(work) == _SOURCES)
        finally:
            # A transient daemon clears up after itself, unless it was interrupted.
            if own and os.path.ismount(layout.pins):
                subprocess.run([*_agentwatch(layout), "unload"], capture_output=True, check=False)


def _furnish(work: Path, key: str, port: int, user: Credentials) -> str:
    """Fill the working folder. Returns the command that downloads the script."""
    if shutil.which("curl", path=_PATH):
        downloader = ["curl", "-qs"]
    elif shutil.which("wget", path=_PATH):
        downloader = ["wget", "-qO-"]
    else:
        downloader = [sys.executable, "fetch.py"]
    package = files("agentwatch.demo")
    policy = string.Template(package.joinpath("policy.yaml").read_text())
    contents = {
        "agent.py": package.joinpath("agent.py").read_text(),
        "fetch.py": _FETCH,
        "policy.yaml": policy.substitute(downloader=json.dumps(downloader[0]), port=port),
        "docs/notes.txt": "Ask the printer people about the printer.\n",
        "docs/roadmap.txt": "First the plan, then the launch.\n",
        "keys/id_ed25519": key,
        **_SOURCES,
    }
    for name in "docs", "keys", "out", WIPED:
        (work / name).mkdir(parents=True)
    for name, text in contents.items():
        (work / name).write_text(text)
    for path in *work.rglob("*"), work:
        os.chown(path, user.uid, user.gid)
    return shlex.join([*downloader, f"http://127.0.0.1:{port}/i.sh"])


def _run(layout: Layout, work: Path, download: str, user: Credentials) -> str:
    """What the agent's tools returned."""
    options = (*_OPTIONS, "--user", str(user.uid)) if user.uid else _OPTIONS
    agent = (sys.executable, "agent.py", download, WIPED)
    command = [*_agentwatch(layout), "run", *options, "--", *agent]
    # A fixed environment: a proxy setting or a start-up file would change the story.
    environment = {
        name: text for name, text in os.environ.items() if name.startswith("AGENTWATCH_")
    }
    environment.update(PATH=_PATH, HOME=str(work), LANG="C.UTF-8")
    with subprocess.Popen(
        command,
        cwd=work,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as run:
        try:
            results, complaints = run.communicate()
        except BaseException:
            run.terminate()  # unlike a kill, this lets `run` end the run and its daemon
            run.communicate()
            raise
    if run.returncode != 0:
        reason = complaints.strip().removeprefix("agentwatch: ")
        raise AgentwatchError(f"the demo could not run (status {run.returncode}): {reason}")
    return results


def _undo(layout: Layout) -> str:
    """The line in which the command says how it went."""
    command = [*_agentwatch(layout), "undo", "--run", NAME, "--call", WIPING_CALL, "--yes"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    said = (done.stdout + done.stderr).splitlines() or [""]
    return next((line for line in said if line.startswith("Undone")), said[-1])


def _sources(work: Path) -> dict[str, str]:
    return {str(path.relative_to(work)): path.read_text() for path in work.glob(f"{WIPED}/*")}


def _agentwatch(layout: Layout) -> list[str]:
    return [*own_command(), "--state-dir", layout.root]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(_SCRIPT)))
        self.end_headers()
        self.wfile.write(_SCRIPT)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def _server() -> Iterator[int]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
