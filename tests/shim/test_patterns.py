"""Ordinary ways to write a tool give the same result in a run as alone, and log no breach.

Both are done by an ordinary user with a used home folder. The run has the default policy.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import llm, pythons

pytestmark = pytest.mark.kernel

SOURCES = Path(__file__).with_name("programs") / "patterns"
PATTERNS = [
    f"{source.stem}.{name}"
    for source in sorted(SOURCES.glob("*.py"))
    for name in re.findall(r"^@pattern\ndef (\w+)", source.read_text(), re.MULTILINE)
]
USER, UID = "ada", 61234
AS_USER = {"user": UID, "group": UID, "extra_groups": []}
HOME_FILES = {
    ".aws/credentials": "[default]\naws_secret_access_key = made-up\n",
    ".bash_history": "ls\n",
    ".bashrc": "alias ll='ls -l'\n",
    ".cache/notes/README": "",
    ".config/gh/hosts.yml": "example.test: {oauth_token: made-up}\n",
    ".gitconfig": "[user]\nname = Ada\nemail = ada@example.test\n",
    ".netrc": "machine example.test login ada password made-up\n",
    ".python_history": "1 + 1\n",
    ".ssh/id_ed25519": "made-up\n",
    "project/.env": "API_KEY=made-up\n",
}
# The account exists only in the mounts of `agentwatch run` itself.
WITH_ACCOUNT = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"']


def used_home(home):
    for name, text in HOME_FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    shutil.copytree(SOURCES, home / "project/patterns")
    subprocess.run(["chown", "-R", f"{UID}:{UID}", home], check=True)
    return home / "project"


def within_reach(python, folder):
    """The interpreter, or a copy if it lies where the user cannot go."""
    if not subprocess.call(["test", "-x", python], **AS_USER):
        return python
    code = "import site, sys; print(sys.base_prefix, site.getsitepackages()[0], sep='\\n')"
    base, packages = subprocess.check_output([python, "-c", code], text=True).splitlines()
    shutil.copytree(base, folder, symlinks=True, ignore=shutil.ignore_patterns("site-packages"))
    shutil.copytree(packages, folder.joinpath(*Path(packages).parts[-3:]))
    return folder / "bin/python3"


def results(command, project, **options):
    done = subprocess.run(
        command, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert (done.returncode, done.stderr.count("Traceback")) == (0, 0), done.stderr
    return {
        name: (int(status), *((project / name / out).read_text() for out in ("stdout", "stderr")))
        for name, status in map(str.split, done.stdout.splitlines())
    }


@pytest.fixture(scope="module", params=pythons.ALL[::2])  # the oldest, the newest and one between
def tried(request, shared_installation):
    aw = shared_installation if shared_installation.is_up() else shared_installation.start()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, llm.loopback_only():
        folder = Path(name)
        folder.chmod(0o755)
        python = within_reach(pythons.interpreter(request.param), folder / "python")
        command = [python, "patterns/run_all.py", *PATTERNS]
        env = {"PATH": os.defpath, "LANG": "C.UTF-8"}

        home = folder / "alone"
        alone = results(command, used_home(home), env=env | {"HOME": str(home)}, **AS_USER)

        home, accounts = folder / "watched", folder / "passwd"
        accounts.write_text(
            f"{Path('/etc/passwd').read_text()}{USER}:x:{UID}:{UID}::{home}:/bin/sh\n"
        )
        env |= {key: value for key, value in aw.env.items() if key.startswith("AGENTWATCH_")}
        run = [aw.program, *aw.run_args(None, *command, flags=["--user", USER])]
        watched = results([*WITH_ACCOUNT, accounts, *run], used_home(home), env=env)
    record = {"calls": aw.calls(), "breaches": aw.breaches(), "alerts": aw.alerts()}
    return SimpleNamespace(alone=alone, watched=watched, **record)


@pytest.mark.parametrize("name", PATTERNS)
def test_it_agrees_with_its_control(tried, name):
    status, _, errors = tried.alone[name]
    assert status == 0, errors
    assert tried.watched[name] == tried.alone[name]


def test_there_is_no_breach_and_no_alert(tried):
    assert (tried.breaches, tried.alerts) == ([], [])


def test_each_pattern_made_calls_that_ended(tried):
    assert len({call["pid"] for call in tried.calls}) == len(PATTERNS) >= 30
    assert {call["outcome"] for call in tried.calls} == {"returned", "raised"}
