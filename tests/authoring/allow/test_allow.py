"""`policy allow` on real runs: afterwards the same steps pass, and their neighbours do not."""

import json
import os
import re
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from agentwatch.cli.support import sudo
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux.credentials import Credentials
from agentwatch.policy.mistakes import PolicyError
from tests.authoring.agent import call, perform, populate
from tests.support import records

pytestmark = pytest.mark.kernel

POLICY = """\
# Kept.
extends: [builtin:python, builtin:credentials]
on_forbidden: deny
everywhere:
  forbid:
    read:
      - ./keys  # kept too
tools:
  shell:
    roles: [Reader, Writer]
    allow:
      exec: [{program: echo, args: [[hello]]}]
  show:
    args: {path: {within: ./docs}, as: {allowed_values: [text]}, n: {max: 3}}
"""


@pytest.fixture
def allow(aw, command, work, monkeypatch):
    monkeypatch.chdir(work)
    return lambda *words: command("--state-dir", aw.state, "policy", "allow", *words)


@pytest.fixture
def file(work):
    populate(work, "docs/a", "docs/b", "keys/known", "keys/secret", "out/old", ".env")
    (work / "p.yaml").write_text(POLICY)
    return work / "p.yaml"


def added(result):
    return [line[1:].strip() for line in result.stdout.splitlines()[2:] if line.startswith("+")]


def allow_all(aw, allow, file):
    for incident in aw.incidents():
        result = allow(incident["id"], "--write", file)
        assert result.exit_code == 0, result.output


def test_the_summary_names_the_command_and_git_takes_the_diff(aw, allow, file):
    done = perform(aw, file, [call("shell", ["read", "docs/a"], role="Reader")])
    result = allow(re.search(r"`agentwatch policy allow (inc-\d+)`", done.stderr)[1])
    assert result.exit_code == 0 and file.read_text() == POLICY
    assert added(result) == ["roles: {Reader: {allow: {read: [./docs/a]}}, Writer: {}}"]
    subprocess.run(["git", "apply"], input=result.stdout_bytes, cwd=file.parent, check=True)
    again = allow("last")
    assert (again.exit_code, again.stdout) == (0, "") and "already permits" in again.stderr


def test_each_kind_of_action_is_permitted_and_no_more(aw, allow, file, work):
    hostile = "docs/*{x}$y ~#: \\'\"\n\x1b[2J\udcff"
    populate(work, hostile)
    steps = [
        ["read", hostile],
        ["list", "docs"],
        ["read", "out/old"],
        ["write", "out/new"],
        ["mkdir", "out/made"],
        ["run", "true"],
        ["run", "echo", "a*", "b c"],
        ["connect", "127.0.0.1", 8123],
        ["listen", "127.0.0.1", 8124],
        ["list", "keys"],
        ["read", "keys/known"],
    ]
    moves = [["rename", "out/old", "out/moved"], ["delete", "docs/b"]]
    wanted = [call("shell", *steps, *moves, role="Writer"), ["read", "docs/a"]]
    perform(aw, file, wanted)
    allow_all(aw, allow, file)
    text = file.read_text()
    assert text.startswith("# Kept.\n") and "  # kept too\n" in text and "\x1b" not in text
    perform(aw, file, wanted)
    assert aw.breaches() == []
    assert sorted(os.listdir(work / "out")) == ["made", "moved", "new"]

    neighbours = [
        ["read", "docs/a"],
        ["write", hostile],
        ["write", "out/other"],
        ["run", "echo", "ab", "b c"],
        ["connect", "127.0.0.1", 8124],
        ["read", "keys/secret"],
    ]
    other = call("shell", ["read", hostile], role="Reader")
    perform(aw, file, [call("shell", *neighbours, role="Writer"), other, ["read", "keys/secret"]])
    assert len({(e["call"], e["op"], e.get("path")) for e in aw.breaches()}) == len(neighbours) + 2


def test_blocked_calls_are_admitted(aw, allow, file):
    steps = [
        call("new: tool", role="Reader"),
        call("shell", role="Third"),
        call("show", path="out/old", **{"as": "html"}),
    ]
    perform(aw, file, steps)
    allow_all(aw, allow, file)
    perform(aw, file, [*steps, call("new: tool", role="Writer"), call("show", path="out/x")])
    assert [each["decision"] for each in aw.calls()] == ["allow"] * 3 + ["block"] * 2


def test_with_no_file_a_small_one_extends_the_default(aw, allow, work, tmp_path):
    steps = [call("save", ["write", str(tmp_path / "note")])]
    perform(aw, None, steps)
    assert added(allow("last")) == [
        *("version: 1", "extends: [builtin:default]"),
        *("tools:", "save:", "allow:", f"write: [{tmp_path}/note]"),
    ]
    assert allow("last", "--write", "mine.yaml").exit_code == 0
    perform(aw, work / "mine.yaml", steps)
    assert (tmp_path / "note").exists() and aw.breaches() == []


def test_a_forbid_of_a_built_in_is_lifted_for_that_tool_and_file(aw, allow, file, work):
    populate(work, ".env.local")
    steps = [call("load", ["read", ".env"])]
    perform(aw, None, steps)
    result = allow("last", "--write", "mine.yaml")
    assert added(result)[2:] == ["tools:", "load:", "lift:", "read: [./.env]"], result.output
    assert "this lifts builtin:credentials" in result.output
    others = [call("load", ["read", ".env.local"]), call("other", ["read", ".env"])]
    perform(aw, work / "mine.yaml", steps + others)
    refused = [(event["tool"], Path(event["path"]).name) for event in aw.breaches()]
    assert refused == [("load", ".env.local"), ("other", ".env")]


def test_what_no_narrow_change_permits_is_explained_and_nothing_is_written(aw, allow, file, work):
    (work / "base.yaml").write_text("everywhere: {forbid: {read: [./docs/b]}}")
    text = POLICY.replace("extends: [", "extends: [base.yaml, ").replace("./keys", "./.env")
    text += "  fetch: {taints: [web], allow: {write: [./out]}}\n"
    text += "  careful: {refuses: [web], allow: {read: [./out]}}\n"
    file.write_text(text)
    (work / "link").symlink_to("keys")
    expected = {
        "agentwatch:guard": call("show", ["write", "p.yaml"]),
        "base.yaml:1, a base": call("show", ["read", "docs/b"]),
        "a symlink leads from there": call("show", ["delete", "link"]),
        "above the maximum": call("show", n=4),
        "the label `web`": call("careful", ["read", "out/page"]),
    }
    perform(aw, file, [call("fetch", ["write", "out/page"]), *expected.values()])
    for incident, why in zip(aw.incidents(), expected, strict=True):
        result = allow(incident["id"], "--write", file)
        assert (result.exit_code, result.stdout) == (1, "") and why in result.stderr, result.output
    assert file.read_text() == text


def test_the_rest_of_an_incident_still_gets_its_diff(aw, allow, file):
    perform(aw, file, [call("show", ["write", "p.yaml"], ["read", "docs/a"])])
    result = allow("last", "--json", "--write", file)
    found = json.loads(result.stdout)
    assert (result.exit_code, found["written"], len(found["obstacles"])) == (1, False, 1)
    assert "read: [./docs/a]" in found["diff"] and file.read_text() == POLICY


def test_the_file_is_changed_as_it_is_now_and_keeps_its_form(aw, allow, file, work):
    perform(aw, file, [["read", "docs/a"]])
    now = "# Later.\r\nEXTENDS: builtin:python\r\nOrchestrator: {Allow: {READ: ./x}}\r\n"
    now += "expect: [{op: read, target: docs/a, verdict: breach}]\r\n"
    file.write_bytes(now.encode("utf-16"))
    file.chmod(0o640)
    os.chown(file, 1234, 1234)
    (work / "link.yaml").symlink_to(file)
    before = set(os.listdir(work))
    result = allow("last", "--write", "link.yaml")
    assert result.exit_code == 0 and "`expect` no longer holds" in result.stderr
    assert file.read_bytes() == now.replace("./x", "[./x, ./docs/a]").encode("utf-16")
    assert (file.stat().st_mode & 0o777, file.stat().st_uid) == (0o640, 1234)
    assert (work / "link.yaml").is_symlink() and set(os.listdir(work)) == before


def test_a_role_first_file_keeps_its_other_roles_and_limits(aw, allow, work, tmp_path):
    file = work / "p.yaml"
    file.write_text(
        textwrap.dedent("""
        policies:
          - {role: A, allowed_tools: [save], can_read_secrets: false}
          - {role: B, allowed_tools: [save]}
        """)
    )
    note = ["write", str(tmp_path / "note")]
    perform(aw, file, [call("save", note, role="A"), call("other", role="A")])
    allow_all(aw, allow, file)
    assert "allowed_tools: [save, {name: other}]" in file.read_text()
    perform(aw, file, [call("save", note, role=role) for role in "AB"] + [call("other", role="A")])
    assert [each["decision"] for each in aw.calls()] == ["allow"] * 3
    assert [each["call"] for each in aw.incidents()] == [aw.calls()[1]["id"]]


def test_a_call_in_a_call_a_late_process_and_a_look_up(aw, allow, file):
    source = """
        import contextlib, socket, subprocess, sys, agentwatch
        if sys.argv[1:] == ["inner"]:
            with agentwatch.tool_call("inner", {}), contextlib.suppress(OSError):
                print(open("docs/a").read(), end="")
            sys.exit()
        with agentwatch.tool_call("outer", {}):
            subprocess.run([sys.executable, "agent.py", "inner"])
        with agentwatch.tool_call("late", {}):
            late = subprocess.Popen(["sh", "-c", "read x; read y < docs/b; echo $y"], stdin=-1)
        late.communicate(b"\\n")
        if sys.argv[1:] == ["look"]:
            with contextlib.suppress(OSError):
                socket.getaddrinfo("service.invalid", 443)
    """
    file.write_text(POLICY + "  outer: {}\n  inner: {}\n  late: {allow: {exec: [sh]}}\n")
    assert "text" not in aw.python(file, source, "look").stdout
    assert "connect: [service.invalid]" in added(allow("last"))
    for incident in aw.incidents()[:-1]:
        assert allow(incident["id"], "--write", file).exit_code == 0
    assert aw.python(file, source).stdout == "text\ntext\n" and aw.breaches() == []


def test_bad_input_exits_2(aw, file):
    perform(aw, file, [["read", "docs/a"]])
    file.rename(file.with_name("moved.yaml"))
    file.with_name("bad.yaml").write_text("tols: {}")
    for words, why in (
        (["inc-999999"], "there is no incident"),
        (["last"], "is gone; name another with --policy"),
        (["last", "--write", "bad.yaml"], "bad.yaml:1"),
        (["last", "--write", "docs"], "docs"),
    ):
        done = aw.cli("policy", "allow", *words)
        assert done.returncode == 2 and why in done.stderr, done.stderr
    assert "./docs/a" in aw.cli("policy", "allow", "last", "--policy", "moved.yaml").stdout


def test_after_sudo_the_file_is_written_with_the_callers_rights(aw, allow, monkeypatch):
    perform(aw, None, [["write", str(aw.folder / "note")]])
    assert allow("last").exit_code == 0  # and it has imported what nobody may be unable to
    nobody = sudo.caller()._replace(credentials=Credentials(65534, 65534, []))
    monkeypatch.setattr(sudo, "caller", lambda: nobody)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        assert allow("last", "--write", f"{folder}/new.yaml").exit_code == 0
        assert os.stat(f"{folder}/new.yaml").st_uid == 65534
        roots = Path(folder, "root.yaml")
        roots.write_text("version: 1\n")
        with pytest.raises(PolicyError, match="cannot write the policy: Permission denied"):
            allow("last", "--write", roots)
        assert roots.read_text() == "version: 1\n"
        assert sorted(os.listdir(folder)) == ["new.yaml", "root.yaml"]


def test_a_block_at_a_gateway_needs_the_file_named(command, layout, writer, file):
    fields = {"run": None, "origin": "gateway", "decision": "block", "tool": "refund"}
    writer.append([records.call_begin(**fields)], [], {})
    words = "--state-dir", layout.root, "policy", "allow", "last"
    with pytest.raises(AgentwatchError, match="name its policy with --policy"):
        command(*words)
    assert added(command(*words, "--policy", file)) == ["refund:", "roles: [Researcher]"]


def test_a_role_under_a_pattern_gets_its_grant_there_and_a_star_stays_a_star(aw, allow, file):
    roles = '{Reader: {}, "* Intern": {forbid: {read: [./docs/b]}}}'
    file.write_text(POLICY.replace("[Reader, Writer]", roles))
    steps = [call("shell", ["read", "docs/a"], role="AI Intern"), call("shell", role="*")]
    perform(aw, file, steps)
    allow_all(aw, allow, file)
    others = [call("shell", ["read", "docs/b"], role="AI Intern"), call("shell", role="Boss")]
    perform(aw, file, [*steps, *others])
    assert [breach["path"] for breach in aw.breaches()] == [str(file.with_name("docs") / "b")]
    assert [each["role"] for each in aw.calls(decision="block")] == ["Boss"]
