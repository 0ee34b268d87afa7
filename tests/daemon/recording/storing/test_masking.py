"""No stored field holds a secret, and no verdict changes for that."""

import json
import zlib

import pytest

from tests.support.installation import until
from tests.support.scenario import put
from tests.support.stores import sql

pytestmark = pytest.mark.kernel

TOKEN, OTHER, WORD = "ghp_" + "Ab3" * 12, "glpat-" + "Zy9" * 8, "hunter2x"
POLICY = """
version: 1
extends: [builtin:python]
on_forbidden: deny
redact: ['CASE-\\d{6}']
everywhere:
  allow: {write: [./out], exec: ["true"], read: ["./data/ghp_*"]}
  forbid: {read: ["./data/glpat-*"]}
tools:
  fetch:
    roles: ["Agent ghp_*"]
    args:
      password: {pattern: "hunter.*"}
      path: {within: [./files]}
    allow: {read: ["{path}"]}
"""
AGENT = f"""
import os, subprocess, agentwatch
def can_read(path):
    try:
        return bool(open(path))
    except OSError:
        return False
args = {{"password": "{WORD}", "path": "files/{TOKEN}", "note": "CASE-123456"}}
with agentwatch.tool_call("fetch", args, role="Agent {TOKEN}", call_id="id_{TOKEN}"):
    print(flush=True)
    input()
    print([can_read(p) for p in ("files/{TOKEN}", "files/{OTHER}", "data/{TOKEN}", "data/{OTHER}")])
    open("out/CASE-123456", "w").write("new")
    os.rename("out/CASE-123456", "out/{TOKEN}")
    os.symlink("/x/{OTHER}", "out/link")
    subprocess.run(["true", "-u", "ann:{WORD}", "--password", "{WORD}"])
for tool, args in ("fetch", {{"password": "x{WORD}", "path": "files/a"}}), ("{TOKEN}", {{}}):
    try:
        agentwatch.tool_call(tool, args, role="Agent {TOKEN}").__enter__()
    except agentwatch.Blocked:
        print("blocked")
"""


def test_every_field_is_masked_and_every_verdict_stands(own, tmp_path):
    own.work = work = tmp_path / f"work_{OTHER}"
    for folder in "files", "data":
        for name in TOKEN, OTHER:
            put(work / folder / name, "")
    (work / "out").mkdir()
    policy = own.policy(POLICY)
    run = own.start().spawn_python(policy, AGENT, f"?api_key={WORD}", flags=["--name", TOKEN])
    assert run.stdout.readline() == "\n", run.stderr.read()
    own.ask("flush")
    closed = [own.state / "journal", *own.state.glob("live/*.json"), *own.state.glob("live/*/*")]
    assert {path.stat().st_mode & 0o077 for path in closed} == {0}
    own.kill()  # the next daemon must judge the open call by its real role and grants
    own.start()
    out, err = run.communicate("\n")
    assert out == "[True, False, True, False]\nblocked\nblocked\n", err

    reads = [e for e in own.events(op="read") if e["path"].endswith("s/[redacted]")]
    assert [(e["verdict"], bool(e["rule"])) for e in reads] == [("allow", True), ("breach", True)]
    until(lambda: not own.ask("status")["runs"], "the run to be forgotten")
    stored = own.cli("export", check=True).stdout.encode()
    stored += b"".join(
        zlib.decompress(b) for (b,) in sql(own.layout.store, "SELECT deflated FROM bindings")
    )
    files = [p for p in own.state.glob("[ejl]*") if p.is_file()] + list(own.state.glob("live/*"))
    stored += b"".join(path.read_bytes() for path in files)
    assert [word for word in (TOKEN, OTHER, WORD, "CASE-123456") if word.encode() in stored] == []

    simulated = own.cli("policy", "simulate", policy, "--run", "last", "--json").stdout
    assert all(
        row["was"] == row["now"] for row in map(json.loads, simulated.splitlines()) if "was" in row
    ), simulated
    assert f"+++ b/out/{TOKEN}" in own.cli("diff", check=True).stdout
    own.cli("undo", "--yes", check=True)
    assert not list((work / "out").iterdir())
