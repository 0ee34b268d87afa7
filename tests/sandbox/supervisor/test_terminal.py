"""A run behaves as the command alone would: keys, job control, pipelines."""

import os
import shlex
import sys

import pytest

from tests.support.terminal import Terminal

pytestmark = pytest.mark.kernel

CTRL_C, CTRL_Z, CTRL_D = "\x03", "\x1a", "\x04"
ECHO = "sh -c 'echo ready; while read line; do echo got:$line; done'"
WAIT = "sh -c 'echo ready; exec sleep 600'"


@pytest.fixture
def terminal(launcher, work):
    terminal = Terminal(work, os.environ | {"RUN": shlex.join([*launcher, "--"])})
    terminal.expect("outer> ")
    yield terminal
    terminal.hang_up()


def start(terminal, line):
    terminal.type(line + "\n")
    terminal.expect("ready")


def converse(terminal, word):
    terminal.type(word + "\n")
    terminal.expect("got:" + word)


@pytest.mark.parametrize("line", [f"$RUN {WAIT}", f"$RUN {WAIT} | cat; (exit $PIPESTATUS)"])
def test_ctrl_c_ends_the_command(terminal, line):
    start(terminal, line.replace("| cat", "| (trap '' INT; cat)"))
    terminal.type(CTRL_C)
    assert terminal.status() == 130


def test_ctrl_c_arrives_once_and_reaches_the_calling_script_too(terminal, work):
    (work / "agent.py").write_text(
        "import signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [2])\n"
        "print('ready'); signal.sigwait([2]); print('interrupted'); input()\n"
        "print('again:', signal.sigpending())\n"
    )
    start(terminal, f"sh -c 'trap \"echo script-too\" INT; $RUN {sys.executable} agent.py'")
    terminal.type(CTRL_C)
    terminal.expect("interrupted")
    terminal.type("\n")
    assert terminal.expect(r"again: (\S+)")[1] == "set()"
    terminal.expect("script-too")


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(f"$RUN {ECHO}", marks=pytest.mark.guest, id="alone"),
        pytest.param(f"$RUN {ECHO} | cat", id="pipeline"),
        pytest.param("sh -c " + shlex.quote(f"$RUN {ECHO}; true"), id="script"),
    ],
)
def test_ctrl_z_and_fg(terminal, line):
    start(terminal, line)
    for word in ("one", "two"):
        converse(terminal, word)
        terminal.type(CTRL_Z)
        assert terminal.status() == 148
        terminal.type("fg\n")
        terminal.expect("RUN")
    converse(terminal, "three")
    terminal.type(CTRL_D)
    assert terminal.status() == 0


def test_a_program_that_answers_ctrl_z_with_sigstop(terminal):
    start(terminal, "$RUN sh -c 'trap \"kill -STOP $$; exit 9\" TSTP; echo ready; read line'")
    terminal.type(CTRL_Z)
    assert terminal.status() == 148
    terminal.type("fg\n")
    assert terminal.status() == 9


def test_a_background_run_stops_when_it_reads(terminal):
    start(terminal, f"$RUN {ECHO} &")
    terminal.expect("Stopped")
    terminal.type("echo mine; fg\n")
    terminal.expect(r"mine[\s\S]*RUN")
    converse(terminal, "now")
    terminal.type(CTRL_D)
    assert terminal.status() == 0


def test_a_pager_and_the_run_take_turns_at_the_terminal(terminal):
    agent = "sh -c 'echo ready >&2; read line; echo $line; exec sleep 600'"
    pager = "sh -c 'read a; echo pager:$a; read b </dev/tty; echo pager:$b; exec sleep 600'"
    start(terminal, f"$RUN {agent} | {pager}")
    for word in ("first", "second"):
        terminal.type(word + "\n")
        terminal.expect("pager:" + word)
    terminal.type(CTRL_C)
    assert terminal.status() == 130


@pytest.mark.parametrize("shell", ["bash --norc --noediting -i", "sh -i"])
def test_an_interactive_shell_has_job_control(terminal, shell):
    terminal.type(f"PS1='inner> ' $RUN {shell}\n")
    terminal.expect("inner> ")
    start(terminal, ECHO)
    terminal.type(CTRL_Z)
    terminal.expect(r"Stopped[\s\S]*inner> ")
    terminal.type("fg\n")
    terminal.expect("while read")
    converse(terminal, "back")
    terminal.type(CTRL_C)
    terminal.expect("inner> ")
    terminal.type("exit 3\n")
    assert terminal.status() == 3


def test_the_agent_sees_the_window_change_and_cannot_type_for_the_user(terminal, work):
    (work / "agent.py").write_text(
        "import fcntl, os, signal, termios\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])\n"
        "print('ready'); signal.sigwait([signal.SIGWINCH]); print(os.get_terminal_size())\n"
        "fcntl.ioctl(0, termios.TIOCSTI, b'#')\n"
    )
    start(terminal, f"$RUN {sys.executable} agent.py")
    terminal.resize(33, 111)
    terminal.expect("columns=111, lines=33")
    terminal.expect("PermissionError")
    assert terminal.status() == 1


def test_an_orphaned_run_fails_to_read_instead_of_hanging(terminal, work):
    os.mkfifo(work / "go")
    terminal.type("($RUN sh -c 'read a <go; read b </dev/tty || echo no-terminal' &)\n")
    assert terminal.status() == 0
    (work / "go").write_text("\n")
    terminal.expect("no-terminal")


def test_a_killed_agent_leaves_the_terminal_as_it_was(terminal):
    terminal.type("before=$(stty -g); $RUN sh -c 'stty raw; kill -9 $$'\n")
    assert terminal.status() == 137
    terminal.type("test $before = $(stty -g)\n")
    assert terminal.status() == 0


def test_of_the_machines_terminals_the_run_sees_only_its_own(launcher, work):
    master, slave = os.openpty()  # numbered before the run's
    terminal = Terminal(work, os.environ | {"RUN": shlex.join([*launcher, "--"])})
    try:
        terminal.type("tty; $RUN sh -c 'echo own $(tty) all /dev/pts/[0-9]* end >$(tty)'\n")
        name = terminal.expect(r"/dev/pts/\d+")[0]
        assert terminal.expect("own (.*) all (.*) end").groups() == (name, name)
    finally:
        terminal.hang_up()
        os.close(master)
        os.close(slave)
