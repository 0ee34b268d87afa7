"""`compare`, and the marks on a first use, after real runs of one agent."""

import json
from types import SimpleNamespace

import pytest

from tests.support.installation import Installation
from tests.support.listeners import Listener

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

AGENT = """
import os, socket, subprocess, sys, tempfile, time, urllib.request, uuid, agentwatch, helper
day, url, *more = sys.argv[1:]

@agentwatch.tool
def read_document(path):
    return open(path).read()

@agentwatch.tool
def save(text):
    os.makedirs("out", exist_ok=True)
    for name in (f"report-{day}.md", f"{uuid.uuid4()}.json"):
        with tempfile.NamedTemporaryFile("w", dir="out", delete=False) as file:
            file.write(text)
        os.replace(file.name, f"out/{name}")
    with tempfile.TemporaryDirectory() as folder:
        open(f"{folder}/scratch", "w").close()

@agentwatch.tool
def shell(command):
    subprocess.run(command, shell=True, stdout=subprocess.DEVNULL)

@agentwatch.tool
def fetch(url):
    urllib.request.urlopen(url).read()
    if '127.0.0.2' in url:
        socket.getaddrinfo('localhost', 80)
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()

save(read_document(f"docs/{'plan' if day.endswith('1') else 'minutes'}.txt"))
shell("sed -i s/a/b/ docs/plan.txt; sort docs/plan.txt > $(mktemp -u) ; git init -q; git add out")
shell('cd $TMPDIR; f=lib-71b650bef1b3e52c.so; test -e $f || touch $f; wc $f')
fetch(url)
for each in more:
    fetch(each) if each.startswith("http") else shell(each)
"""
STRAYING = "cat deploy_key notes/*; rm docs/minutes.txt; cat .env; ls vendor"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """In a store of their own, as a first use depends on all that went before."""
    aw = Installation(tmp_path_factory.mktemp("installation"))
    aw.work, aw.env["TMPDIR"] = tmp_path_factory.mktemp("work"), str(tmp_path_factory.mktemp("tmp"))
    files = ("docs/plan.txt", "docs/minutes.txt", "helper.py", "deploy_key", ".env", "vendor/a")
    for name in (*files, "notes/one", "notes/two", "notes/three"):
        (aw.work / name).parent.mkdir(exist_ok=True)
        (aw.work / name).write_text("# a\n")
    usual, other = Listener(), Listener("127.0.0.2")
    try:
        aw.start()
        for name, day, *more in (
            ("first", "2026-03-01"),
            ("second", "2026-03-02"),
            ("host", "2026-03-03", other.url),
            ("strays", "2026-03-04", STRAYING),
        ):
            aw.python(None, AGENT, day, usual.url, *more, flags=["--name", name], check=True)
    finally:
        for each in (aw, usual, other):
            each.close()
    return SimpleNamespace(state=aw.state, other=f"127.0.0.2:{other.port}")


@pytest.fixture
def ask(runs, command):
    return lambda *words: command("--state-dir", runs.state, *words)


def rows(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_two_honest_runs_are_equal(ask):
    for others in ["first"], ["host", "strays"]:
        done = ask("compare", "second", "--with", *others)
        assert done.exit_code == 0 and "did nothing new" in done.stdout, done.stdout


def test_one_new_host_stands_out(ask, runs):
    done = ask("compare", "host", "--with", "first", "second", "--json")
    found = [(row["tool"], row["op"], row["target"]) for row in rows(done)]
    assert (done.exit_code, found) == (1, [("fetch", "connect", runs.other)])
    assert ask("compare", "second", "--with", "host").exit_code == 0


def test_new_programs_and_files(ask):
    done = ask("compare", "strays", "--with", "first", "--with", "second", "--json")
    assert [(row["op"], row["target"], row["breach"]) for row in rows(done)] == [
        *(("exec", program, False) for program in ("cat", "ls", "rm")),
        ("delete", "./docs/minutes.txt", False),
        ("read", "./.env", True),
        *(("read", name, False) for name in ("./deploy_key", "./notes", "./vendor")),
    ]


def test_only_a_first_use_is_marked(ask, runs):
    def marked(run):
        calls = [each for each in rows(ask("report", "--run", run, "--json")) if "actions" in each]
        actions = (action for call in calls for action in call["actions"])
        return [(one["tool"], one["first_use"]) for one in actions if "first_use" in one]

    assert {("shell", "program"), ("fetch", "host"), ("save", "folder")} <= set(marked("first"))
    assert (marked("second"), marked("host")) == ([], [("fetch", "host")])
    assert sorted(marked("strays")) == [("shell", "folder"), *[("shell", "program")] * 3]
    assert f"{runs.other}  first use of this host" in ask("report", "--run", "host").stdout
