"""A run that opens files as fast as it can. See flood.c."""

import subprocess
from pathlib import Path

from agentwatch.store.query.reader import Reader
from tests.support.installation import until

POLICY = """
version: 1
extends: [builtin:python]
everywhere: {allow: {read: [.]}}
tools: {t: {}}
"""


def compiled(folder):
    program = folder / "flood"
    subprocess.run(["cc", "-o", program, Path(__file__).with_name("flood.c")], check=True)
    return program


def prepare(folder, long_names=False):
    """The folder to flood in. Under long names some 2,200 events fill a ring."""
    folder = folder.joinpath(*["d" * 250] * 14) if long_names else folder
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(16):
        (folder / f"f{number}").touch()
    return folder


def start(aw, folder, *command):
    """Returns once the program is on record."""
    started = f"op = 'exec' AND path = '{command[0]}'"
    before, run = stored(aw, started), aw.spawn(*aw.run_args(POLICY, *command), cwd=folder)
    until(lambda: stored(aw, started) > before, "the flood to start")
    return run


def begin_round(run):
    print(file=run.stdin, flush=True)


def play_round(run):
    begin_round(run)
    assert run.stdout.readline() == "done\n"


def stored(aw, where):
    with Reader(aw.layout) as reader:
        return reader.db.execute(f"SELECT total(count) FROM events WHERE {where}").fetchone()[0]


def opens(aw, folder):
    return stored(aw, f"path LIKE '{folder}/f%'")
