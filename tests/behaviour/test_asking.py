"""`on_ungranted: ask`: an action waits for a person, who answers outside the run."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

from tests.support.installation import AGENTWATCH, until
from tests.support.terminal import Terminal

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:python]
on_ungranted: ask
on_forbidden: deny
everywhere:
  allow: {exec: [sh, cat, mv, rm, mkdir, git], read: [.]}
  forbid: {read: ["**/*.key"]}
tools:
  shell: {allow: {write: [.]}}
"""
# Takes a line of JSON for each step: a call's id or null, and shell commands to run in it.
AGENT = """
import contextlib, json, subprocess, sys, agentwatch
for line in sys.stdin:
    name, *commands = json.loads(line)
    with agentwatch.tool_call("shell", {}, call_id=name) if name else contextlib.nullcontext():
        for command in commands:
            done = subprocess.run(command, shell=True, input="", capture_output=True, text=True)
            print(json.dumps(done.stdout + done.stderr), flush=True)
"""
DENIED = "Permission denied"


class Agent:
    def __init__(self, aw, policy=POLICY):
        self.aw, self.process = aw, aw.spawn_python(policy, AGENT)

    def does(self, call, *commands):
        print(json.dumps([call, *commands]), file=self.process.stdin, flush=True)

    def said(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def finish(self):
        out, err = self.process.communicate()
        assert (self.process.returncode, out) == (0, ""), err
        return err


def queue(aw):
    return aw.ask("approvals")["approvals"]


def asked(aw, path, op="read"):
    (waiting,) = until(lambda: queue(aw), "a question")
    assert (waiting["op"], waiting["path"]) == (op, str(path))
    return waiting


def answer(aw, path, op="read", word="approve", lasting="once"):
    waiting = asked(aw, path, op)
    aw.ask(word, id=waiting["id"], approver="dana", **{"for": lasting})
    return waiting


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "notes").write_text("text\n")
    (folder / "deploy.key").write_text("secret\n")
    return folder


@pytest.fixture
def notes(outside):
    return outside / "notes"


@pytest.fixture(autouse=True)
def _leaves_no_question(aw):
    yield
    aw.end_started()
    until(lambda: not queue(aw), "the queue to empty")


@pytest.mark.guest
@pytest.mark.parametrize("op", ["read", "write"])
def test_once_for_the_call_for_the_run_and_not_at_all(aw, notes, op):
    command = f"cat {notes}" if op == "read" else f"echo more >> {notes} && echo text"
    agent = Agent(aw)

    agent.does("c1", *[command] * 4)
    waiting = answer(aw, notes, op, "reject")
    assert (waiting["call"], waiting["tool"], waiting["waiting"]) == ("c1", "shell", 1)
    assert DENIED in agent.said()
    asked(aw, notes, op)
    assert notes.read_text() == "text\n"
    answer(aw, notes, op)
    assert agent.said() == "text\n"
    answer(aw, notes, op, lasting="call")
    assert [agent.said(), agent.said()] == ["text\n"] * 2

    agent.does("c2", command)
    assert answer(aw, notes, op, lasting="run")["call"] == "c2"
    agent.does("c3", command)
    agent.does(None, command)
    assert [agent.said() for _ in "123"] == ["text\n"] * 3
    agent.finish()

    assert notes.read_text() == "text\n" + "more\n" * 6 * (op == "write")
    rejected, *approved = aw.events(path=notes)
    assert rejected.items() >= {"verdict": "breach", "prevented": True, "approver": "dana"}.items()
    assert [event["call"] for event in approved] == ["c1", "c1", "c1", "c2", "c3", None]
    assert {(e["op"], e["verdict"], e["rule"], e["approver"], e["outcome"]) for e in approved} == {
        (op, "allow", "agentwatch:approved", "dana", "ok")
    }


def test_the_commands_list_and_answer(aw, outside):
    odd = outside / "a\x1b[2J\nb"
    odd.write_text("odd\n")
    agent = Agent(aw)
    agent.does(None, *[f"cat {shlex.quote(str(odd))}"] * 3)
    waiting = asked(aw, odd)
    assert aw.listing("approvals", "list") == [waiting]
    head, deed = aw.cli("approvals", "list", check=True).stdout.splitlines()
    assert head.startswith(f"{waiting['id']}  the orchestrator, in run {waiting['run']}, until ")
    assert deed.startswith(f"  read {outside}/a\\x1b[2J") and deed.endswith("b  (by /usr/bin/cat)")
    for flags, why in (
        (["--for", "call"], "outside any call"),
        (["--under", outside], "not once"),
        (["--for", "run", "--under", outside / "other"], "which is not in"),
    ):
        done = aw.cli("approvals", "approve", waiting["id"], *flags)
        assert done.returncode == 2 and why in done.stderr
    aw.cli("approvals", "reject", waiting["id"], check=True)
    assert DENIED in agent.said()
    aw.cli("approvals", "approve", asked(aw, odd)["id"][:6], "--for", "run", check=True)
    assert [agent.said(), agent.said()] == ["odd\n"] * 2
    # The agent's own terminal hears of it only in the summary.
    assert all(line.startswith("agentwatch: ") for line in agent.finish().splitlines())
    assert "approved by " in aw.cli("events", "--run", "last", check=True).stdout


def test_an_answer_covers_no_more_than_was_asked(aw, work, outside, notes):
    agent = Agent(aw)
    agent.does("c1", f"cat {notes}", f"rm -f {notes}")
    answer(aw, notes, lasting="run")
    assert agent.said() == "text\n"
    answer(aw, notes, "delete", "reject")
    assert DENIED in agent.said() and notes.exists()

    agent.does("c2", *[f"echo {n} > {n} && mv {n} {outside}/saved" for n in "ab"])
    assert answer(aw, work / "a", "rename", lasting="run")["new_path"] == f"{outside}/saved"
    assert [agent.said(), agent.said()] == ["", ""]
    assert (outside / "saved").read_text() == "b\n"
    agent.does(None, "echo x > a")  # which only the tool may
    answer(aw, work / "a", "write", "reject")
    assert DENIED in agent.said() and not (work / "a").exists()

    agent.does("c3", f"mkdir {outside}", f"mkdir -p {outside}/new/sub; echo x > {outside}/new/f")
    assert "File exists" in agent.said()
    answer(aw, outside / "new", "mkdir", lasting="call")
    assert agent.said() == "" and (outside / "new/f").read_text() == "x\n"


def test_each_kind_of_change_can_wait_and_a_fifo_cannot(aw, outside, notes):
    os.mkfifo(outside / "fifo")
    agent = Agent(aw, POLICY.replace("exec: [sh,", "exec: [chmod, ln, ls, sh,"))
    for command, op, path in (
        (f"chmod 600 {notes}", "attr", notes),
        (f"ln {notes} {outside}/hard", "link", notes),
        (f"ln -s notes {outside}/soft", "link", outside / "soft"),
        (f"rm {outside}/hard", "delete", outside / "hard"),
        (f"echo new > {outside}/new", "write", outside / "new"),
    ):
        agent.does("c1", command)
        answer(aw, path, op)
        assert agent.said() == ""
    agent.does("c2", f"ls {outside}", f"cat <> {outside}/fifo")
    answer(aw, outside)
    assert agent.said().split() == ["deploy.key", "fifo", "new", "notes", "soft"]
    assert DENIED in agent.said() and notes.stat().st_mode & 0o777 == 0o600


def test_a_folder_lifts_no_forbid(aw, outside, notes):
    agent = Agent(aw)
    agent.does("c1", f"cat {notes} {outside}/deploy.key")
    aw.cli("approvals", "approve", asked(aw, notes)["id"], "--for", "call", "--under", outside)
    assert agent.said() == f"text\ncat: {outside}/deploy.key: {DENIED}\n"


def test_a_stuck_daemon_does_not_keep_a_signal_waiting(aw, notes):
    agent = Agent(aw, POLICY.replace("exec: [sh,", "exec: [sleep, sh,"))
    reader = f"sh -c 'trap \"exit 7\" USR1; read line < {notes}'"
    agent.does(None, f"{reader} 2>&- & sleep 2; kill -USR1 $!; wait $!; echo $?")
    asked(aw, notes)
    aw.daemon.send_signal(signal.SIGSTOP)
    try:
        stopped = time.monotonic()
        assert agent.said() == "7\n" and time.monotonic() - stopped < 4.5
    finally:
        aw.daemon.send_signal(signal.SIGCONT)


def test_a_time_out_denies(aw, notes):
    agent = Agent(aw, POLICY + "ask_timeout: 500ms\n")
    agent.does("c1", f"echo gone > {notes}")
    asked(aw, notes, "write")
    assert DENIED in agent.said()
    agent.finish()
    assert notes.read_text() == "text\n"
    (breach,) = aw.breaches()
    assert breach["prevented"] and "approver" not in breach


def test_like_requests_get_one_answer(aw, notes):
    agent = Agent(aw)
    agent.does("c1", f"for n in 1 2 3 4 5; do cat {notes} & done; wait")
    until(lambda: [each["waiting"] for each in queue(aw)] == [5], "five tasks in one request")
    answer(aw, notes)
    assert agent.said() == "text\n" * 5


@pytest.mark.guest
def test_what_is_forbidden_missing_or_no_file_is_not_asked_about(aw, outside):
    agent = Agent(aw)
    key = outside / "deploy.key"
    agent.does("c1", f"cat {key}", f"echo x > {key}", f"cat {outside}/none", "/usr/bin/id")
    read, written, missing, started = (agent.said() for _ in "1234")
    assert DENIED in read and DENIED in written and "No such file" in missing
    assert "uid=" not in started and key.read_text() == "secret\n"
    agent.finish()
    assert {(e["op"], e["prevented"]) for e in aw.breaches()} == {
        (op, True) for op in ("read", "write", "exec")
    }


def test_a_run_cannot_answer_for_itself(aw, notes):
    policy = POLICY.replace("exec: [sh,", f"exec: [{AGENTWATCH}, sh,")
    agent = Agent(aw, policy)
    wait = "until [ -s id ]; do :; done"
    agent.does("c1", f"cat {notes} & {wait}; {AGENTWATCH} approvals approve $(cat id); : > tried")
    waiting = asked(aw, notes)
    (aw.work / "id").write_text(waiting["id"])
    until((aw.work / "tried").exists)
    assert answer(aw, notes, word="reject")["id"] == waiting["id"]
    said = agent.said()
    assert "agentwatch: " in said and "approved" not in said and "text" not in said


@pytest.mark.guest
def test_ctrl_z_and_ctrl_c_while_an_action_waits(aw, work, notes):
    line = shlex.join([AGENTWATCH, *map(str, aw.run_args(POLICY, "cat", notes))])
    terminal = Terminal(work, aw.env)
    try:
        terminal.expect("outer> ")
        terminal.type(line + "\n")
        asked(aw, notes)
        terminal.type("\x1a")
        assert terminal.expect(r"(?s)(.*)\[1\]\+\s+Stopped")[1].strip() == ""  # and no prompt
        assert terminal.status() == 148
        until(lambda: not queue(aw), "the stopped task's request to go")
        terminal.type("fg\n")
        answer(aw, notes)
        terminal.expect(r"\ntext\r")
        assert terminal.status() == 0

        terminal.type(line + "\n")
        asked(aw, notes)
        terminal.type("\x03")
        assert terminal.status() == 130
    finally:
        terminal.hang_up()


def test_a_signal_handler_runs_while_its_program_waits(aw, notes):
    source = """
        import signal, sys, threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        signal.signal(signal.SIGALRM, lambda *_: ticks.append(1))
        ticks = []
        signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
        text = open(sys.argv[1]).read()
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(text.strip(), len(ticks) > 2)
    """
    run = aw.spawn_python(POLICY, source, notes)
    first = asked(aw, notes)
    time.sleep(1)
    assert answer(aw, notes)["id"] == first["id"]
    assert run.communicate()[0] == "text True\n"


def test_without_a_daemon_it_is_refused_and_the_next_daemon_asks_again(own, outside, notes):
    own.start()
    (outside / "kept").write_text("kept\n")
    agent = Agent(own)
    agent.does(None, f"cat {outside}/kept", f"echo gone > {notes}")
    answer(own, outside / "kept", lasting="run")
    assert agent.said() == "kept\n"
    asked(own, notes, "write")
    own.kill(signal.SIGKILL)
    assert DENIED in agent.said() and notes.read_text() == "text\n"

    own.start()
    agent.does(None, f"cat {outside}/kept", f"cat {notes}")
    assert agent.said() == "kept\n"
    answer(own, notes)
    assert agent.said() == "text\n"
    agent.finish()
    assert [(e["op"], e["path"], e["prevented"]) for e in own.breaches()] == [
        ("write", str(notes), True)
    ]


def test_noisy_programs_ask_only_about_what_lies_outside(aw, work, outside, tmp_path):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["add", "notes"], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], cwd=outside, check=True, env={"PATH": os.defpath})
    (tmp_path / "home").mkdir()
    policy = "extends: [builtin:coding]\non_ungranted: ask\neverywhere: {allow: {write: [.]}}\n"
    script = f"""
        set -e
        git init -q; echo a > a; git add a; {shlex.join(git)} commit -qm own; git log --format=%s
        {sys.executable} -m venv env; env/bin/pip --disable-pip-version-check list > /dev/null
        git -C {outside} log --format=%s
    """
    env = {"HOME": str(tmp_path / "home")}
    run = aw.spawn(*aw.run_args(policy, "sh", "-c", script), env=env)
    until(lambda: queue(aw) or run.poll() is not None)
    assert run.poll() is None, run.stderr.read()
    (waiting,) = queue(aw)
    assert waiting["path"].startswith(f"{outside}/"), waiting
    aw.cli("approvals", "approve", waiting["id"], "--for", "run", "--under", outside, check=True)
    out, err = run.communicate(timeout=60)
    assert (run.returncode, out) == (0, "own\nfirst\n"), err
    assert aw.breaches() == []
