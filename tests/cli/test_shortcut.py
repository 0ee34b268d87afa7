"""The short ways of `run` and `call`: they do what the long ways do, and import little."""

import re
import subprocess
import sys

import pytest

from agentwatch.cli import shortcut
from agentwatch.cli.running import supervising
from agentwatch.core.party import MAX_NAME
from tests.support.installation import until

POLICY = """\
extends: [builtin:python]
everywhere:
  allow: {exec: [sh, cat, ls, grep, ./plain, ./text], read: [./text]}
tools:
  any: {allow: {read: [./a]}}
  sealed: {isolate: process, drop_env: [DROPPED], allow: {read: [/proc]}}
  status: {allow: {read: [/proc]}}
  clamped: {args: {days: {max: 90, otherwise: constrain}}}
  asked: {approval: true}
"""
CALLS = r"""
call any --id=1 --role R --session s --user u --arg a=b=c --arg $'\xff=' -- cat a b
call any --id 2 --agent-session own -- sh -c 'echo "$AGENTWATCH_ARGS" "$@"; cat' - '' -- --id <text
call any --id 3 -- sh -c 'kill -USR1 $PPID; while :; do :; done'
call any --id 4 -- sh -c 'kill -INT $PPID; kill -QUIT $PPID; exit 9'
call any --id 5 -- ./plain
call any --id 6 -- ./text
call any --id 7 -- missing
call sealed --id 8 -- sh -c 'echo $DROPPED $MY_TOKEN $KEPT; ls /proc/$$/fd' 7<text
call status --id 9 -- sh -c 'echo $DROPPED $MY_TOKEN; ls /proc/$$/fd' 7<text
call status --id 10 -- grep -E '^Sig(Blk|Ign)' /proc/self/status
call clamped --id 11 --arg days=500 -- sh -c 'echo $AGENTWATCH_ARGS'
call clamped --id 12 --arg days=500 --exact -- sh -c 'echo ran'
call unknown --id 13 -- sh -c 'echo ran'
call any --id 14 --role "$(printf %0300d 0)" -- sh -c 'echo ran'
call any --arg a=1 --arg a=2 -- sh -c 'echo ran'
call any --session '' -- sh -c 'echo ran'
"""
LONG_WAY = {"AGENTWATCH_DAEMON_WAIT": "5s"}
SAME = ("id", "tool", "role", "args", "session", "user", "decision", "reason", "outcome")
# Each takes a millisecond or more, or brings in such modules.
HEAVY = {"click", "dataclasses", "inspect", "logging", "pathlib", "shutil", "subprocess"}
HEAVY |= {"agentwatch.core.client", "agentwatch.records", "agentwatch.policy.bound"}
# `python -X importtime` would mix in the imports of forks.
IMPORTS_OF_RUN = """
import os, sys
from agentwatch.sandbox.supervisor import daemon_link
def ask(*_, **__):
    import agentwatch.sandbox.warden.process
    print(*sys.modules, flush=True)
    os._exit(0)
daemon_link.Link.ask = ask
sys.argv[1:] = ["run", "--", "true"]
from agentwatch.cli.main import main
main()
"""


@pytest.mark.kernel
@pytest.mark.slow
def test_both_ways_of_a_call_agree(aw, work):
    for name in ("a", "b", "plain", "text"):
        (work / name).write_text(f"{name}\n")
    (work / "text").chmod(0o755)
    script = 'call() { agentwatch call "$@" 2>&1; echo "status $?"; }' + CALLS
    policy, seen = aw.policy(POLICY.replace("[sh,", "[sh, bash,")), []
    for way in ({}, LONG_WAY):
        env = {"DROPPED": "dropped", "MY_TOKEN": "token", "KEPT": "kept", **way}
        printed = aw.run(policy, "bash", "-c", script, env=env, check=True).stdout
        calls = [{key: call.get(key) for key in SAME} for call in aw.calls()]
        breaches = [(e["call"], e["op"], e["path"], e["prevented"]) for e in aw.breaches()]
        used_c = any(
            e.get("path", "").endswith(".so") and "/call." in e["path"] for e in aw.events()
        )
        assert used_c == (not way)
        seen.append([*re.sub(r"inc-\d+|call_\w+", "", printed).splitlines(), *calls, *breaches])
    assert seen[0] == seen[1]
    statuses = "1 0 138 9 126 126 127 0 0 0 0 126 126 126 2 2"
    assert re.findall(r"status (\d+)", printed) == statuses.split()


@pytest.mark.kernel
def test_a_call_waits_for_a_person_and_is_blocked_if_the_daemon_dies_meanwhile(own):
    own.start()
    script = "for id in 1 2; do agentwatch call asked --id $id -- sh -c 'echo ran'; echo $?; done"
    run = own.spawn(*own.run_args(POLICY, "sh", "-c", script))

    def waiting():
        return own.ask("approvals")["approvals"]

    own.ask("approve", id=until(waiting)[0]["id"], approver="ada")
    assert [run.stdout.readline() for _ in range(2)] == ["ran\n", "0\n"]
    until(waiting)
    own.kill()
    assert run.stdout.readline() == "126\n"
    assert "blocked call 2 of asked: the call no longer waits" in run.stderr.readline()
    own.start()
    run.communicate()


@pytest.mark.kernel
def test_a_call_imports_next_to_nothing(aw):
    def imported(source):
        return f"{sys.executable} -X importtime -c '{source}' call t -- true 2>&1"

    script = (
        f"{imported('pass')}; echo ===; {imported('from agentwatch.cli.main import main; main()')}"
    )
    bare, call = (
        {line.rpartition("|")[2].strip() for line in part.splitlines() if line}
        for part in aw.run(None, "sh", "-c", script, check=True).stdout.split("===")
    )
    own = {"agentwatch", "agentwatch.cli", "agentwatch.cli.main", "agentwatch.cli.shortcut"}
    assert call - bare - {"_ctypes", "_struct", "struct"} == own
    assert [each["outcome"] for each in aw.calls()] == ["returned"]


@pytest.mark.kernel
def test_a_run_and_its_warden_start_without_the_heavy_modules(own):
    command = [sys.executable, "-c", IMPORTS_OF_RUN]
    modules = set(subprocess.check_output(command, cwd=own.work, env=own.env, text=True).split())
    assert "agentwatch.sandbox.warden.clerk" in modules and not modules & HEAVY


@pytest.mark.parametrize(
    ("flags", "given"),
    [
        (
            "--policy=p --audit --name a --name --audit",
            {"policy": "p", "audit": True, "name": "--audit"},
        ),
        ("--require-daemon --user u", {"require_daemon": True, "user": "u"}),
        (f"--session {'s' * MAX_NAME}", {"session": "s" * MAX_NAME}),
        (f"--session {'s' * (MAX_NAME + 1)}", None),
        ("--policy", None),
        ("--policy=", None),
        ("--audit=1", None),
        ("--help", None),
        ("--fail-on breach", None),
        ("git", None),
    ],
)
def test_what_is_not_plain_is_left_to_click(monkeypatch, flags, given):
    started = []
    monkeypatch.setattr("gc.disable", lambda: None)
    monkeypatch.setattr(supervising, "start", lambda *args, **flags: started.append((args, flags)))
    shortcut.take(["--state-dir", "/s", "run", *flags.split(), "--", "ls", "--", "-l"])
    found = [(layout.root, command, flags) for (layout, command), flags in started]
    assert found == ([] if given is None else [("/s", ("ls", "--", "-l"), given)])
