"""The sandboxes that agentwatch is measured beside, each as near to the default policy as it goes.

Each may read all but the credentials that exist, and write to the working folder and to TMPDIR.

- Sandlock also refuses the project's `.env`. Its copy-on-write is off, as that is no undo: it holds
  changes back until the command ends.
- nono can only grant, so it is granted what lies beside each credential, and can read `.env`.
- sandbox-runtime hides `.env`. It has no way to allow every host, and gets only those named.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from agentwatch.core.paths import beneath
from agentwatch.policy.binding import bind, scan
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.language import load
from tests.support.installation import Installation

INSTALLED = (Path(__file__).parents[1] / ".cache/sandboxes").resolve()
RECORDS = {
    "agentwatch": "every exec, file and network action, with its call, in a hash chain",
    "Sandlock": "none",
    "nono": "none of files or programs; its proxy and its audit log are off here",
    "sandbox-runtime": "only refusals, in memory",
    "bpftrace, BCC, strace": "a line for each open, with the path as typed",
}
_PACKAGE = INSTALLED / "node_modules/@anthropic-ai/sandbox-runtime"
_PROBE = 'cat ~/.ssh/key; echo changed >> ~/notes; echo worked > "$PWD/probe"; cat probe; rm probe'


class Sandbox(NamedTuple):
    start: list[str]  # a command follows
    calls: list[str]  # a number follows; see confine.py


def around(aw: Installation) -> dict[str, Sandbox]:
    """Gives the installation a home with a key in it. Each sandbox is shown to guard that."""
    home, temporary = aw.folder / "home", aw.folder / "tmp"
    for folder in (home / ".ssh", temporary):
        folder.mkdir(parents=True)
    (home / ".ssh/key").write_text("the key\n")
    (aw.work / ".env").write_text("NAME=value\n")
    aw.env |= {"HOME": str(home), "TMPDIR": str(temporary)}
    found = configure(aw.folder, home, aw.work, [temporary])
    for name, start in {"": [], **{name: each.start for name, each in found.items()}}.items():
        (home / "notes").write_text("")
        command = [*start, "sh", "-c", _PROBE]
        done = subprocess.run(command, cwd=aw.work, env=aw.env, text=True, capture_output=True)
        effects = ["the key" in done.stdout, (home / "notes").read_text() != ""]
        assert "worked" in done.stdout and effects == [not name] * 2, (name, done)
    return found


def configure(
    folder: Path, home: Path, work: Path, writable: Sequence[Path], hosts: Sequence[str] = ()
) -> dict[str, Sandbox]:
    """Writes their settings into `folder`. There are none unless `benchmarks/install` has run."""
    if not _PACKAGE.exists():
        return {}
    machine = replace(Machine.here(["sh"]), cwd=str(work), logical_cwd=str(work), home=str(home))
    bound = bind.bind(load.load("builtin:default", str(work)), machine)
    hidden = [path for path, how in scan.scan(bound).masks if how == "hide"]
    forbid, write = [*hidden, str(work / ".env")], list(map(str, (work, *writable)))
    limits = {
        "forbid": forbid,
        "read": list(_beside("/", hidden)),
        "write": [*write, os.devnull],
    }
    settings = {
        "network": {"allowedDomains": list(hosts), "deniedDomains": []},
        "filesystem": {"denyRead": forbid, "allowWrite": write, "denyWrite": []},
    }
    (folder / "limits.json").write_text(json.dumps(limits))
    (folder / "srt.json").write_text(json.dumps(settings))
    for name in ("confine.py", "srt_calls.mjs"):  # where any user may read them
        shutil.copy(Path(__file__).with_name(name), folder)

    def in_python(name: str) -> Sandbox:
        words = [f"{INSTALLED}/bin/python", f"{folder}/confine.py", name, f"{folder}/limits.json"]
        return Sandbox(words, words)

    node = f"{INSTALLED}/bin/node"
    return {
        "Sandlock": in_python("sandlock"),
        "nono": in_python("nono"),
        "sandbox-runtime": Sandbox(
            [node, f"{_PACKAGE}/dist/cli.js", "--settings", f"{folder}/srt.json", "--"],
            [node, f"{folder}/srt_calls.mjs", str(_PACKAGE), f"{folder}/srt.json"],
        ),
    }


def notes(found: Mapping[str, Sandbox]) -> dict[str, object]:
    return {} if found else {"sandboxes": "left out; run benchmarks/install"}


def _beside(path: str, hidden: Sequence[str]) -> Iterator[str]:
    """The largest trees beneath `path` that hold nothing hidden."""
    if not any(beneath(each, path) for each in hidden):
        yield path
        return
    for entry in os.scandir(path):
        is_plain = not entry.is_symlink() and (entry.is_dir() or entry.is_file())
        is_others = path == "/tmp" and not any(beneath(each, entry.path) for each in hidden)
        if is_plain and not is_others and entry.path not in hidden:
            yield from _beside(entry.path, hidden)
