"""One run with secrets from each kind of source, searched from inside and from outside."""

import base64
import contextlib
import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.installation import Installation, until

pytestmark = pytest.mark.kernel

VALUES = {name: f"v{os.urandom(12).hex()}" for name in ("TOKEN", "DOTTED", "FILED", "SHADOWED")}
POLICY = """
extends: [builtin:default]
secrets:
  TOKEN: {send_to: ["http://127.0.0.1:9"]}
  DOTTED: {send_to: ["http://127.0.0.1:9"]}
  FILED: {send_to: ["http://127.0.0.1:9"], file: ./keys/token}
"""
# It runs each line as a shell command, in a call if the line starts with `call `.
AGENT = """
import contextlib, json, subprocess, sys, agentwatch
for line in sys.stdin:
    with agentwatch.tool_call("sh", {}) if line[:5] == "call " else contextlib.nullcontext():
        done = subprocess.run(line.removeprefix("call "), shell=1, text=1, capture_output=1)
    print(json.dumps([done.returncode, done.stdout + done.stderr]), flush=True)
"""
DOTENV = 'PLAIN=1\nexport DOTTED="{DOTTED}" # note\nURL=https://u:{DOTTED}@db\nTOKEN={SHADOWED}\n'


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    aw = Installation(tmp_path_factory.mktemp("secrets"))
    aw.work = aw.folder / "work"
    (aw.work / "keys").mkdir(parents=True)
    (aw.work / ".env").write_text(DOTENV.format(**VALUES))
    (aw.work / "keys/token").write_text(VALUES["FILED"] + "\n")
    given = {
        "TOKEN": VALUES["TOKEN"],
        "COPY": f"Bearer {VALUES['TOKEN']}",
        "OPEN": "no-secret-4711",
    }
    try:
        run = aw.start().spawn_python(POLICY, AGENT, VALUES["TOKEN"], env=given)

        def sh(command):
            print(command, file=run.stdin, flush=True)
            answer = run.stdout.readline()
            assert answer, run.stderr.read()
            return tuple(json.loads(answer))

        sh("true")
        yield SimpleNamespace(aw=aw, run=run, sh=sh, id=aw.runs()[-1]["id"])
    finally:
        aw.close()


def found_in(data):
    forms = (bytes, base64.b64encode, lambda value: value.decode().encode("utf-32-le"))
    return {n for n, value in VALUES.items() for form in forms if form(value.encode()) in data}


def memory_of(pid):
    parts = [Path(f"/proc/{pid}/{name}").read_bytes() for name in ("environ", "cmdline")]
    maps = Path(f"/proc/{pid}/maps").read_text()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", maps):
            with contextlib.suppress(OSError):
                parts.append(
                    os.pread(memory.fileno(), int(end, 16) - int(start, 16), int(start, 16))
                )
    return b"".join(parts)


def files_in(folder):
    parts = []
    for top, _, names in os.walk(folder):
        for path in (Path(top, name) for name in names):
            with contextlib.suppress(OSError):
                parts.append(path.read_bytes() if path.is_file() else b"")
    return b"".join(parts)


def processes(live):
    """All in the run's PID namespace, its init first."""
    init = json.loads((live.aw.state / f"live/{live.id}.json").read_text())["init"]
    found = [init]
    for pid in found:
        found += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return found


def test_the_run_sees_placeholders(live):
    token, copy, dotted, filed = live.sh("printenv TOKEN COPY DOTTED FILED")[1].splitlines()
    assert all("agentwatch-placeholder" in each for each in (token, dotted, filed))
    assert len({token, dotted, filed}) == 3 and copy == f"Bearer {token}"
    assert live.sh("cat keys/token") == (0, filed + "\n")
    text = live.sh("cat .env")[1]
    assert text.startswith(DOTENV.format(DOTTED=dotted, SHADOWED="").rstrip() + "agentwatch-")


@pytest.mark.parametrize(
    "command",
    [
        "echo x >> .env",
        "rm .env",
        "mv .env x",
        "sed -i s/a/b/ keys/token",
        "rm -r keys",
        "mv keys x",
    ],
)
def test_a_file_that_supplies_secrets_cannot_be_changed(live, command):
    assert live.sh(command)[0] != 0
    assert (live.aw.work / ".env").read_text() == DOTENV.format(**VALUES)
    assert (live.aw.work / "keys/token").read_text() == VALUES["FILED"] + "\n"


def test_a_file_that_an_editor_replaces_is_covered_again(live):
    before, work = live.sh("cat .env"), live.aw.work
    (live.aw.folder / "saved").write_text(DOTENV.format(**VALUES))
    (live.aw.folder / "saved").rename(work / ".env")
    inside = Path(f"/proc/{processes(live)[0]}/root{work}/.env")
    until(lambda: inside.stat().st_dev != work.stat().st_dev, "the cover")
    assert live.sh("cat .env") == before


def test_the_policy_still_decides_who_reads_the_file(live):
    code, said = live.sh("call cat .env")
    assert code != 0 and "PLAIN" not in said


def test_a_reload_cannot_add_a_secret(live):
    def reload(text):
        return live.aw.cli("policy", "reload", live.id, live.aw.policy(text))

    refused = reload(POLICY + '  OPEN: {send_to: ["http://127.0.0.1:9"]}\n')
    assert refused.returncode == 1 and "OPEN is new" in refused.stdout + refused.stderr
    assert reload(POLICY + "tools: {sh: {allow: {secrets: [TOKEN]}}}\n").returncode == 0


def test_a_new_daemon_has_the_values(live):
    live.aw.kill()
    live.aw.start()
    assert live.sh("call echo alive") == (0, "alive\n")
    assert found_in(memory_of(live.aw.daemon.pid)) == set(VALUES)


def test_a_search_finds_no_value(live):
    assert live.sh("mkdir copy; cp -r .env keys copy; env > copy/env; rm copy/.env")[0] == 0
    pids = processes(live)
    assert len(pids) >= 2
    for pid in (*pids, live.run.pid):
        memory = memory_of(pid)
        assert b"no-secret-4711" in memory and not found_in(memory)
    for pid in pids:
        assert not found_in(files_in(f"/proc/{pid}/fd"))
    files = files_in(f"/proc/{pids[0]}/root{live.aw.work}")
    assert b"PLAIN=1" in files and not found_in(files)
    assert found_in(files_in(live.aw.work)) == set(VALUES) - {"TOKEN"}
    assert not found_in(files_in(f"/proc/{pids[0]}/root/run/agentwatch/covers"))
    assert not found_in(files_in(live.aw.state))
    said = "".join(live.run.communicate())
    assert live.run.returncode == 0
    stored = files_in(live.aw.state) + (live.aw.log() + said).encode()
    assert b"PLAIN=1" in stored and not found_in(stored)  # undo has kept copy/.env


def test_a_secret_with_no_value_keeps_the_run_from_starting(live):
    done = live.aw.run('secrets: {UNSET: {send_to: ["https://a.test"]}}', "true")
    assert done.returncode == 125 and "UNSET has no value" in done.stderr
