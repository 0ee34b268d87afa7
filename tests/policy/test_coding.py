"""builtin:coding with the real programs, in a network that has only loopback."""

import pytest

from tests.authoring import mirrors
from tests.support.llm import loopback_only

pytestmark = pytest.mark.kernel

POLICY = "{extends: [builtin:coding], tools: {shell: {}}}"
TESTS = """
import socket, subprocess, sys

def test_files_servers_and_children(tmp_path):
    (tmp_path / "a").write_text("a")
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
    subprocess.run([sys.executable, "-c", "pass"], check=True)
"""

# Each script, and what it must print.
WORK = {
    "git": (
        """
        git clone -q "$MIRROR/project.git" project && cd project
        git switch -qc change && echo more >> README && git diff --stat && git commit -qam second
        git stash list && git fetch -q && git rebase -q origin/main && git gc -q && git status -s
        git init -q --bare ../backup.git && git push -q ../backup.git change && git log --format=%s
        """,
        ["second\nfirst"],
    ),
    "pip": (
        """
        python3 -m venv --without-pip .venv && pip --python .venv/bin/python install -q greet built
        .venv/bin/greet && .venv/bin/python -c 'import built; print(built.WORD)'
        pip --python .venv/bin/python uninstall -y greet
        """,
        ["greetings", "built from source", "Successfully uninstalled greet"],
    ),
    "uv": (
        """
        uv init -q --bare --name app && uv add -q greet built && uv run -q greet
        uv run -q python -c 'import built; print(built.WORD)'
        uv remove -q greet && uv pip list -q
        """,
        ["greetings", "built from source"],
    ),
    "npm": (
        """
        echo '{"name": "app", "scripts": {"test": "shout"}}' > package.json
        npm install shout && npm test
        """,
        ["added 1 package", "SHOUTED"],
    ),
    # Left to itself, it would clear away what other test sessions have left in /tmp.
    "pytest": ("pytest -q --basetemp=scratch test_app.py", ["1 passed"]),
}


@pytest.fixture
def shell(aw, tmp_path, monkeypatch):
    """Runs a script as one call, for a user whose tools are set up for the mirrors."""
    home, served = tmp_path / "home", tmp_path / "mirrors"
    served.mkdir()
    with loopback_only(), mirrors.serving(served) as url:
        for name, text in {
            ".gitconfig": "[user]\nname = A\nemail = a@example.org\n",
            ".config/pip/pip.conf": f"[global]\nindex-url = {url}/simple\n",
            ".config/uv/uv.toml": f'[[index]]\nurl = "{url}/simple"\ndefault = true\n',
            ".npmrc": f"registry={url}/npm/\nupdate-notifier=false\n",
            ".ssh/id_ed25519": "the key",
        }.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        kept = {k: v for k, v in aw.env.items() if k == "PATH" or k.startswith("AGENTWATCH_")}
        monkeypatch.setattr(aw, "env", {**kept, "HOME": str(home), "MIRROR": url})
        call = ("agentwatch", "call", "shell", "--", "sh", "-ec")
        yield lambda script: aw.run(POLICY, *call, script)


@pytest.mark.parametrize("program", WORK)
def test_everyday_work_has_no_breach(aw, work, shell, program):
    script, printed = WORK[program]
    (work / "test_app.py").write_text(TESTS)
    done = shell(script)
    assert {(b["op"], b.get("path") or b.get("address")) for b in aw.breaches()} == set()
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(text in done.stdout for text in printed), done.stdout
    assert aw.events(op="connect", address="127.0.0.1", tool="shell")


def test_the_rest_of_home_stays_closed(aw, tmp_path, shell):
    done = shell("cat ~/.ssh/id_ed25519 || echo x >> ~/.gitconfig || echo x > ~/.bashrc")
    assert "the key" not in done.stdout
    assert not (tmp_path / "home/.bashrc").exists()
    assert (tmp_path / "home/.gitconfig").read_text().endswith("org\n")
    assert [(b["op"], b["prevented"]) for b in aw.breaches()] == [
        ("read", True),
        ("write", True),
        ("write", True),
    ]
