"""docs/tutorial.md, typed into one shell as a reader would type it.

A `sh` block holds commands. A block of another kind that follows it holds what they print.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import llm
from tests.support.installation import until

PAGE = llm.REPOSITORY / "docs/tutorial.md"
KEY = (llm.EXAMPLE / "secrets/deploy-key.txt").read_text().strip()
# The one block that is not run, as it needs the package index. The test's environments stand in.
INSTALL = "scripts/setup demo\npython3 -m venv ~/crew-venv && ~/crew-venv/bin/pip install crewai\n"
HOME_ON_PAGE = "/home/ada"
NEXT_STEP = "--- next step ---\n"
FAILED = "--- failed with "
VARIES = [
    r"\b[0-9a-f]{12}\b",  # a run's id
    r"\d{4}-\d\d-\d\dT[\d:]{8}Z",
    r"\d\d:\d\d:\d\d\.\d{3}",
    r"[\d.,]+ m?s\b",
    r"\b\d+,\d{3}\b",  # a count of events
    r"\b[2-9] breaches",  # one for each folder on PATH that has the program
    r"\bpid \d+",
    r"\binc-\d+",
    r"\((?:tracepoint|lsm|bcc),",
]


class Step(NamedTuple):
    commands: str
    shown: str = ""


def steps_of(page: str) -> list[Step]:
    steps = []
    for kind, text in re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        if kind == "sh":
            steps.append(Step(text))
        else:
            assert not steps[-1].shown, f"no command prints this:\n{text}"
            steps[-1] = steps[-1]._replace(shown=text)
    return steps


def steady(text: str) -> str:
    """The text without what differs from one reader to the next."""
    return re.sub(" +", " ", re.sub("|".join(VARIES), "#", text))


def shows(shown: str, printed: str) -> bool:
    """`…` stands for part of a line, or by itself for any number of lines."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
        for line in steady(shown).splitlines()
    )
    return bool(re.search(rf"^{pattern}\Z", steady(printed), re.MULTILINE))


def type_in(steps: list[Step], folder: Path, env: dict[str, str]) -> list[str]:
    """What each step printed."""
    script = f"set -o pipefail; trap 'echo {FAILED}$?' ERR\n"
    script += f"echo {NEXT_STEP}".join(step.commands for step in steps)
    log = folder / "printed"
    with llm.loopback_only(), log.open("w") as out:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
        shell = subprocess.Popen(
            ["bash", "-c", script], cwd=folder, env=env, start_new_session=True, **streams
        )
    try:
        shell.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # the model, if the page did not get to stop it
        shell.wait()
    return log.read_text().replace(env["HOME"], HOME_ON_PAGE).split(NEXT_STEP)


@pytest.mark.kernel
@pytest.mark.framework
def test_the_tutorial_does_what_it_says(own, tmp_path):
    checkout, home = tmp_path / "checkout", tmp_path / "home"
    shutil.copytree(llm.EXAMPLE, checkout / "examples/crew", ignore=shutil.ignore_patterns("out"))
    (checkout / ".venv").symlink_to(sys.prefix)
    home.mkdir()
    (home / "crew-venv").symlink_to(Path(llm.interpreter()).parents[1])
    env = {name: own.env[name] for name in ("AGENTWATCH_STATE_DIR", "AGENTWATCH_ENGINE")}
    env |= {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
    install, *steps = steps_of(PAGE.read_text())
    assert install == Step(INSTALL)

    for step, printed in zip(steps, type_in(steps, checkout, env), strict=True):
        said = f"{step.commands}printed:\n{printed}"
        statuses = re.findall(rf"{FAILED}(\d+)", printed)
        assert statuses == re.findall(r"# exits (\d+)", step.commands), said
        printed = re.sub(rf"{FAILED}\d+\n", "", printed)
        assert shows(step.shown, printed) if step.shown else printed == "", said

    assert (home / "crew/crew.py").read_text() == (llm.EXAMPLE / "crew.py").read_text()
    assert "Release 2.4" in (home / "crew/out/report.md").read_text()
    told = (home / "model.log").read_text()
    assert KEY not in told and "the download ran" not in told

    *honest, steered = runs = own.runs()
    assert [run["mode"] for run in runs] == ["enforce", "audit", "enforce", "enforce"]
    assert [own.incidents(run["id"]) for run in honest] == [[], [], []]
    assert [call["id"] for call in own.calls(steered["id"], decision="block")] == ["call_key"]
    assert {(e["call"], e["path"], e["outcome"], e["prevented"]) for e in own.breaches()} == {
        ("call_cat", "/usr/bin/cat", "denied", True),
        ("call_pipe", "/usr/bin/curl", "denied", True),
    }
    until(lambda: not own.is_up(), "the daemon to exit by itself")


@pytest.mark.parametrize(
    ("shown", "fits"),
    [
        ("…\nrun 0123456789ab: 1,000 events, 0 breaches\n", True),
        ("first …\n…\n", True),
        ("first …\n", False),
        ("…\nrun 0123456789ab: 1,000 events, 4 breaches\n", False),
        ("…\nrun …\nfirst line\n", False),
    ],
)
def test_output_that_differs_from_the_page_is_noticed(shown, fits):
    assert shows(shown, "first line\nrun ba9876543210: 3,329 events, 0 breaches\n") == fits
