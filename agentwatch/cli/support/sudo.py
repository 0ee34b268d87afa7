"""Start the same command again through sudo, and remember who asked.

sudo resets the environment and closes descriptors, and a command line is public. So a small
child stays behind, unprivileged, and hands the caller's particulars to root over a socket.
"""

import contextlib
import os
import select
import socket
import struct
import sys
from typing import NoReturn

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import credentials, syscalls
from agentwatch.sandbox.caller import Caller, own_command

# All of the caller's environment that root itself heeds, beside agentwatch's own variables.
_DISPLAY = ("TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES")

_before_sudo: Caller | None = None


def ensure_root() -> None:
    """Return only as root. Call it before the command has had any effect or read stdin."""
    if os.geteuid() == 0:
        return
    if "AGENTWATCH_RUN" in os.environ:
        raise AgentwatchError("this command needs root, which a run cannot gain; use it outside")
    sudo = _willing_sudo()
    name = "agentwatch-caller-" + os.urandom(16).hex()
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as listener:
        listener.bind("\0" + name)
        listener.listen()
        sudo_process = syscalls.pidfd_open(os.getpid())
        if os.fork() == 0:
            _hand_over(listener, sudo_process)
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(sudo, ["sudo", "--", *own_command(), "--caller", name, *sys.argv[1:]])


def caller() -> Caller:
    """Who typed the command. That is root for someone who typed `sudo` themselves."""
    return _before_sudo or Caller.current()


def as_caller() -> contextlib.AbstractContextManager[None]:
    """Open the files that the caller named inside this: with their rights, and as their owner."""
    return credentials.borrowed(caller().credentials)


def resume(name: str) -> None:
    """Root's half of `ensure_root`."""
    global _before_sudo
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as sock:
            sock.connect("\0" + name)
            if str(_peer_uid(sock)) != os.environ.get("SUDO_UID"):
                raise PermissionError("another user answered")
            who, *rest = wire.receive(sock, 64 << 20)["caller"]
        _before_sudo = Caller(credentials.Credentials(*who), *rest)
        os.chdir(_before_sudo.cwd or "/")
    except (OSError, wire.WireError) as error:
        print(f"agentwatch: cannot learn who called sudo: {error}", file=sys.stderr)
        sys.exit(125)
    for key, value in _before_sudo.environment.items():
        if key in _DISPLAY or key.startswith("AGENTWATCH_"):
            os.environ[key] = value


def _willing_sudo() -> str:
    """Ask first: once sudo has replaced this process, its refusal would pass for our answer."""
    import shutil
    import subprocess

    sudo = shutil.which("sudo")
    if sudo is None:
        raise AgentwatchError(
            "this command needs root and there is no sudo on PATH. "
            "Run it as root, or install sudo: `su -c 'apt-get install sudo'`"
        )
    for question in (["-n", "true"], ["-v"]):  # the second asks the terminal for a password
        answer = subprocess.run([sudo, *question], stdin=subprocess.DEVNULL, capture_output=True)
        if answer.returncode == 0:
            return sudo
    said = os.fsdecode(answer.stderr).strip().rpartition("\n")[2]
    raise AgentwatchError(
        f"this command needs root and sudo did not grant it ({said}). Run `sudo -v` in a terminal "
        "first, or have root give you the right: `usermod -aG sudo USER`"
    )


def _hand_over(listener: socket.socket, sudo_process: int) -> NoReturn:
    try:
        message = {"caller": Caller.current()}
        os.setsid()  # Ctrl-C at the password prompt is for sudo
        while sudo_process not in select.select([listener.fileno(), sudo_process], [], [])[0]:
            with listener.accept()[0] as peer:
                if _peer_uid(peer) == 0:
                    wire.send(peer, message)
                    break
    finally:
        os._exit(0)


def _peer_uid(sock: socket.socket) -> int:
    uid: int = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1]
    return uid
