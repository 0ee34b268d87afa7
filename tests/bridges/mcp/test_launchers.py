"""The makers' own servers, fetched and started by uvx and npx, for an ordinary user."""

import base64
import json
import re
import shutil
from collections import defaultdict

import pytest

from tests.behaviour.everyday import workstation
from tests.bridges.mcp.clients import RawClient
from tests.support.installation import AGENTWATCH, PATIENCE

pytestmark = pytest.mark.kernel

FETCHED = workstation.CHECKOUT / ".cache/mcp-servers"
SOURCES = workstation.HOME + "/src"
GIT = ["uvx", "mcp-server-git"]
FILES = ["npx", "-y", "@modelcontextprotocol/server-filesystem", SOURCES]
POLICY = """
    version: 1
    extends: [builtin:mcp, builtin:credentials]
    orchestrator: {allow: {connect: [loopback]}}  # the mirror
    tools:
      git_status:
        args: {repo_path: {within: .}}
        allow:
          exec: [{program: git, children: any}]
          read: ["{repo_path}", "${git_files}"]
          write: ["${git}"]
      read_text_file: {args: {path: {within: .}}, allow: {read: ["{path}"]}}
      read_multiple_files: {allow: {read: [./docs]}}
"""


def serve_wheels(index):
    for wheel in (FETCHED / "wheels").iterdir():
        project = index / re.sub(r"[_.]+", "-", wheel.name.partition("-")[0].lower())
        project.mkdir()
        shutil.copy(wheel, project)


def serve_npm_packages(registry, url):
    versions = defaultdict(dict)
    for path, package in json.loads((FETCHED / "package-lock.json").read_text())[
        "packages"
    ].items():
        if path:
            name = path.rpartition("node_modules/")[2]
            digest = base64.b64decode(package["integrity"].removeprefix("sha512-")).hex()
            kept = f"npm-cache/_cacache/content-v2/sha512/{digest[:2]}/{digest[2:4]}/{digest[4:]}"
            shutil.copy(FETCHED / kept, registry / f"{digest}.tgz")
            dist = {"tarball": f"{url}/{digest}.tgz", "integrity": package["integrity"]}
            versions[name][package["version"]] = {**package, "name": name, "dist": dist}
    for name, found in versions.items():
        (registry / name).parent.mkdir(exist_ok=True)
        listing = {"name": name, "dist-tags": {"latest": max(found)}, "versions": found}
        (registry / name).write_text(json.dumps(listing))


@pytest.fixture(scope="module")
def station(tmp_path_factory):
    if not FETCHED.exists():
        pytest.skip(f"{FETCHED} is missing; run scripts/setup tests")
    folder = tmp_path_factory.mktemp("launchers")
    with workstation.started(folder) as station:
        serve_wheels(folder / "mirrors/simple")
        serve_npm_packages(folder / "mirrors/npm", station.env["MIRROR"] + "/npm")
        yield station
        station.aw.end_started()


def spawn(station, policy, server, start=SOURCES + "/app"):
    words = station.aw.run_args(policy, AGENTWATCH, "mcp", "--", *server, flags=["--user", "ada"])
    return station.aw.spawn(*words, env={"START": start})


def use(station, policy, server, *calls, **options):
    """The text of each call's result."""
    client = RawClient(spawn(station, policy, server, **options))
    hello = {"protocolVersion": "2025-11-25", "clientInfo": {"name": "test", "version": "1"}}
    greeting = client.ask("initialize", **hello, capabilities={})
    assert "serverInfo" in greeting, client.process.communicate(timeout=PATIENCE)[1]
    client.send({"method": "notifications/initialized"})
    results = [client.ask("tools/call", name=name, arguments=given) for name, given in calls]
    said = client.process.communicate(timeout=PATIENCE)[1]
    assert client.process.returncode == 0, said
    assert [call["tool"] for call in station.aw.calls()] == [name for name, _ in calls]
    return ["".join(block["text"] for block in result["content"]) for result in results]


def test_uvx(station):
    here = {"repo_path": SOURCES + "/app"}
    station.restore("")
    assert station.alone("echo four >>notes.txt").returncode == 0
    status, blocked = use(station, POLICY, GIT, ("git_status", here), ("git_reset", here))
    assert "modified:   notes.txt" in status and "does not list the tool" in blocked
    assert not station.breaches()
    assert any(event["op"] == "exec" for event in station.aw.events(call="tools/call"))
    use(station, POLICY, GIT, start=workstation.HOME)  # where a desktop client may start it
    assert not station.breaches()

    station.restore("")
    assert station.alone("echo four >>notes.txt").returncode == 0
    add, commit = {**here, "files": ["notes.txt"]}, {**here, "message": "Count to four"}
    use(station, None, GIT, ("git_add", add), ("git_commit", commit))
    assert not station.breaches()
    assert station.alone("git log -1 --format=%s").stdout == "Count to four\n"


def test_npx(station):
    notes, page = SOURCES + "/app/notes.txt", SOURCES + "/app/docs/hello.py"
    calls = ("read_text_file", {"path": notes}), ("read_multiple_files", {"paths": [page, notes]})
    station.restore("")
    one, both = use(station, POLICY, FILES, *calls)
    assert one == "one\ntwo\nthree\n"
    assert "hello" in both and "three" not in both and "breached policy" in both
    assert station.breaches() == {("read", notes)}

    write = "write_file", {"path": notes, "content": "gone"}
    assert "three" in use(station, None, FILES, calls[1], write)[0]
    assert not station.breaches() and station.file(notes).read_text() == "gone"
    station.aw.cli("undo", "--yes", check=True)
    assert station.file(notes).read_text() == one


def test_a_launcher_that_lacks_its_grants_is_told_of_them(station):
    process = spawn(station, "{version: 1, extends: [builtin:python]}", GIT)
    assert "builtin:mcp" in process.stderr.read() and process.wait(PATIENCE) != 0
