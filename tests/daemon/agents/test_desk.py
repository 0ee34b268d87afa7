"""The link and the daemon, driven by a program that only pretends to be Claude Code."""

import json
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.installation import Installation, until

pytestmark = pytest.mark.kernel

PRETENDER = (Path(__file__).parent / "programs/pretender.py").read_text()
BASE = "version: 1\nextends: [builtin:claude-code]\n"


@pytest.fixture
def claude(tmp_path):
    """Gives the arguments and options that run a source as the agent."""
    (tmp_path / "home").mkdir()

    def prepared(aw, source, policy=None, flags=()):
        program = aw.work / "claude"
        program.write_text(f"#!{sys.executable}\n{PRETENDER}\n{textwrap.dedent(source)}")
        program.chmod(0o755)
        env = {"HOME": str(tmp_path / "home"), "SHELL": "/bin/bash"}
        env |= dict.fromkeys(("ANTHROPIC_API_KEY", "ITS_COPY"), "a-dummy-key-of-the-model")
        return aw.run_args(policy, "./claude", flags=flags), {"env": env}

    return prepared


@pytest.fixture
def play(aw, claude):
    def played(source, policy=None, flags=(), status=0):
        args, options = claude(aw, source, policy, flags)
        played.done = done = aw.cli(*args, **options)
        assert done.returncode == status, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return played


def test_a_command_behaves_as_in_a_shell_of_its_own(aw, play):
    source = """
        tell(*bash("status", "cat; echo out; echo err >&2; exit 7", "in "))
        tell(*bash("signal", "kill -USR1 $$"))
        tell(*bash("env", "env | grep -e dummy -e NOTES -e SHELL_PREFIX"))
        tell(*bash("pkill", "exec pgrep -f its-own-word"))
        shell = start("trap 'echo asked; exit 3' TERM; echo up; while :; do sleep 0.05; done")
        shell.stdout.readline()
        shell.terminate()
        tell(shell.communicate()[0], shell.returncode)
        shell = start("echo up; exec sleep 100")
        shell.stdout.readline()
        shell.kill()
        tell(shell.communicate()[0])
    """
    told = play(source)
    assert told == [
        [7, "in out\n", "err\n"],
        [-10, "", ""],
        [1, "", ""],
        [1, "", ""],
        ["asked\n", 3],
        [""],
    ]
    outcomes = [call["outcome"] for call in aw.calls()]
    assert outcomes == ["raised", "killed", "raised", "raised", "raised", "killed"]


def test_a_command_finds_its_calls_span_in_the_agents_trace(aw, play):
    [[_, printed, _]] = play(f"""
        import os
        os.environ["TRACEPARENT"] = "00-{"a" * 32}-{"b" * 16}-01"
        tell(*bash("traced", "printenv TRACEPARENT"))
    """)
    [call] = aw.calls()
    assert (printed, call["parent_span_id"]) == (f"00-{'a' * 32}-{call['uid']}-01\n", "b" * 16)


def test_commands_that_overlap_or_were_rewritten_get_the_right_ids(aw, play):
    play("""
        before("Bash", "refused by the agent", command="echo same")
        for name in ("a", "b"):
            before("Bash", name, command=f"touch {name}")
        for shell in [start("touch b"), start("touch a")]:
            shell.communicate()
        bash("same", "echo same")
        before("Bash", "rewritten", command="ls")
        start("ls -l").communicate()
        hook("Stop")
        start("echo typed by the user").communicate()
    """)
    ids = {call["args"]["command"]: call["id"] for call in aw.calls()}
    assert ids.pop("echo typed by the user").startswith("call_")
    assert ids == {"touch a": "a", "touch b": "b", "echo same": "same", "ls -l": "rewritten"}


LEAST = """
tools:
  Bash: {when: '!args.command.contains("curl")'}
  Read: {forbid: {read: [./private]}}
  WebFetch: {allow: {connect: ["docs.example.org:443"]}}
"""


def test_the_gate_judges_what_the_arguments_name(aw, play, work):
    (work / "private").mkdir()
    (work / "link").symlink_to("private")
    (work / "deep").symlink_to("/proc/self/cwd/../../..")
    source = """
        tell(bash("curl", "curl x")[0])
        for path in "notes link/a x/../.env ~/.claude.json /proc/self/environ deep/a".split():
            tell(before("Read", path, file_path=path).returncode)
        for host in ("docs.example.org", "example.com", "user@docs.example.org"):
            tell(before("WebFetch", host, url=f"http://{host}/").returncode)
        for tool in ("mcp__files__read", "mcp__files__write"):
            tell(before(tool, tool, path=".claude/settings.json").returncode)
        tell(before("Write", "elsewhere", file_path="/etc/notes").returncode)
    """
    statuses = [status for (status,) in play(source, BASE + LEAST)]
    assert statuses == [126, 0, 2, 2, 2, 2, 2, 0, 2, 2, 0, 2, 2]
    assert [call["outcome"] == "blocked" for call in aw.calls()] == list(map(bool, statuses))

    policy = aw.policy(BASE + LEAST)
    (incident,) = aw.incidents(call="example.com")
    aw.cli("policy", "allow", incident["id"], "--write", policy, check=True)
    assert play(source, policy)[8] == [0]
    assert [each for (each,) in play(source, BASE + LEAST, ["--audit"])][1:] == [0] * 12


def test_the_gate_judges_a_url_by_the_tools_http_rules(aw, play):
    rules = """
tools:
  WebFetch:
    allow: {http: ["GET https://a.test/docs/**"], connect: [b.test]}
    forbid: {http: ["GET https://b.test/admin"]}
"""
    source = """
        for url in ("s://a.test/docs/x#y", "s://a.test/docs/../x", "s://b.test/", "://b.test/admin"):
            tell(before("WebFetch", url, url="http" + url).returncode)
    """
    assert play(source, BASE + rules) == [[0], [2], [0], [2]]
    (incident,) = aw.incidents(call="s://a.test/docs/../x")
    assert (
        "GET https://a.test/x"
        in aw.cli("policy", "allow", incident["id"], "--policy", aw.policy(BASE + rules)).stdout
    )


def test_a_policy_that_is_learnt_from_a_run_lets_it_run(aw, play, tmp_path):
    (tmp_path / "notes").write_text("")
    source = f"""
        bash("list", "ls")
        tell(before("Write", "w", file_path="{tmp_path}/notes").returncode)
        open("{tmp_path}/notes", "w").close()
        after("Write", "w")
    """
    play(source, flags=["--audit"])
    learnt = aw.cli("policy", "learn", "--run", aw.runs()[-1]["id"], check=True).stdout
    assert "builtin:claude-code" in learnt
    assert play(source, learnt) == [[0]] and not aw.incidents()


def test_overlapping_edits_are_told_apart_by_their_paths(aw, play, work):
    play("""
        for name in ("one", "two"):
            before("Write", name, file_path=f"{name}/file")
        for name in ("one", "two"):
            os.mkdir(name)
            open(f"{name}/file.tmp.1", "w").close()
            os.rename(f"{name}/file.tmp.1", f"{name}/file")
        for name in ("one", "two"):
            after("Write", name)
        open("outside", "w").close()
    """)
    changes = {
        each["path"].removeprefix(f"{work}/"): each["call"] for each in aw.listing("changes")
    }
    assert changes == {
        "one": "one",
        "one/file": "one",
        "two": "two",
        "two/file": "two",
        "outside": None,
    }
    aw.cli("undo", "--call", "one", "--yes", check=True)
    assert not (work / "one").exists() and (work / "two/file").exists()


def test_a_result_is_withheld_if_its_path_has_become_a_link_to_a_forbidden_file(aw, play, work):
    (work / ".env").write_text("PASSWORD=a-long-dummy-secret\n")
    ((output,),) = play("""
        before("Read", "read", file_path="notes")
        os.symlink(".env", "notes")
        result = {"type": "text", "file": {"content": open("notes").read(), "numLines": 1}}
        tell(json.loads(after("Read", "read", result).stdout)["hookSpecificOutput"])
    """)
    assert output["updatedToolOutput"] == {"type": "text", "file": {"content": "", "numLines": 0}}
    assert f"shows {work}/.env, which is forbidden" in output["additionalContext"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('start("touch made").wait()', "but none of its hooks"),
        ('hook("SessionStart"); after("Read", "r")', "its hook had not asked first"),
        (
            'before("Bash", "b", command="ls"); after("Bash", "b", {}, command="ls")',
            "a shell that agentwatch did not start",
        ),
    ],
)
def test_wiring_that_fails_stops_the_run_and_says_so(play, work, source, cause):
    assert play(f"{source}; tell('went on')", status=137) == []
    assert "the wiring of Claude Code has failed" in play.done.stderr and cause in play.done.stderr
    assert not (work / "made").exists()


def test_an_agent_that_works_with_no_hook_is_pointed_out(play):
    play('open("made", "w")')
    assert "no hook of Claude Code has reported" in play.done.stderr
    play("pass")
    assert "warning" not in play.done.stderr


def test_only_the_agent_itself_reads_the_cloud_credentials_that_its_model_needs(play, tmp_path):
    for name in (".aws", ".claude"):
        (tmp_path / "home" / name).mkdir()
    (tmp_path / "home/.aws/credentials").write_text("")
    source = """
        own = subprocess.run("cat ~/.aws/credentials", shell=True)
        tell(own.returncode, bash("cat", "cat ~/.aws/credentials")[0])
    """
    assert play(source) == [[1, 1]]
    (tmp_path / "home/.claude/settings.json").write_text(
        '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}'
    )
    assert play(source) == [[0, 1]]


def test_the_hook_rewrites_nothing_for_a_claude_code_that_is_not_wired(aw):
    payload = json.dumps({"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": "a"})
    env = {"CLAUDE_PROJECT_DIR": "/", "CLAUDE_CODE_ENTRYPOINT": "cli"}
    done = aw.run(None, "agentwatch", "hook", input=payload, env=env)
    assert (done.returncode, done.stdout) == (2, "") and "--agent claude-code" in done.stderr


def test_a_policy_must_let_the_hooks_start(play):
    play("pass", BASE + "orchestrator: {forbid: {exec: [/run]}}", status=125)
    assert "could not start its hooks" in play.done.stderr
    play("pass", "version: 1\nextends: [builtin:default]")
    assert "does not extend builtin:claude-code" in play.done.stderr


def test_a_bad_payload_blocks_a_tool_and_never_keeps_a_turn_from_ending(aw, play):
    told = play("""
        for text in ("", "[]", "{}", '{"hook_event_name": "PreToolUse"}', "[" * 100000):
            tell(raw_hook("PreToolUse", text).returncode, raw_hook("Stop", text).returncode)
        tell(before("Write", "large", file_path="a", content="x" * (5 << 20)).returncode, 0)
    """)
    assert told == [[2, 0]] * 5 + [[0, 0]]


def test_calls_wait_for_a_person(aw, claude):
    source = """
        tell(bash("shell", "echo approved")[1])
        tell(before("Read", "read", file_path="a").returncode)
    """
    policy = BASE + "tools: {Bash: {approval: true}, Read: {approval: true}}"
    args, options = claude(aw, source, policy)
    run = aw.spawn(*args, **options)
    for answer, told in ("approve", '["approved\\n"]\n'), ("reject", "[2]\n"):
        (waiting,) = until(lambda: aw.ask("approvals")["approvals"])
        aw.cli("approvals", answer, waiting["id"], check=True)
        assert run.stdout.readline() == told
    assert run.wait() == 0


def test_tools_are_refused_while_the_daemon_is_down_and_go_on_with_the_next(tmp_path, claude, work):
    source = """
        hook("SessionStart")
        before("Write", "across", file_path="a")
        tell("begun")
        input()
        shell = start("touch made")
        tell(before("Read", "down", file_path="a").returncode, shell.wait())
        input()
        after("Write", "across")
        tell(bash("later", "true")[0])
    """
    aw = Installation(tmp_path).start()
    aw.work = work
    try:
        args, options = claude(aw, source)
        run = aw.spawn(*args, **options)
        assert run.stdout.readline() == '["begun"]\n'
        aw.kill()
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "[2, 126]\n" and not (work / "made").exists()
        aw.start()
        assert run.communicate("\n")[0] == "[0]\n"
        outcomes = [(call["id"], call["outcome"]) for call in aw.calls()]
        assert outcomes == [("across", "returned"), ("later", "returned")]
    finally:
        aw.close()
