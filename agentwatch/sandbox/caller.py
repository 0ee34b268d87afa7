"""The person who typed the command, as they were before sudo."""

import os
import sys
from typing import NamedTuple

from agentwatch.core.layout import ISOLATED, PACKAGE
from agentwatch.core.linux.credentials import Credentials


class Caller(NamedTuple):
    credentials: Credentials
    environment: dict[str, str]
    umask: int
    cwd: str
    script: str  # what they started agentwatch as

    @classmethod
    def current(cls) -> "Caller":
        umask = os.umask(0o077)
        os.umask(umask)
        try:
            cwd = os.getcwd()
        except FileNotFoundError:
            cwd = ""
        script = os.path.join(cwd, sys.argv[0])
        return cls(Credentials.current(), _environment(), umask, cwd, script)


def _environment() -> dict[str, str]:
    environment = dict(os.environ)
    if "LC_CTYPE" in environment:
        # Python sets this for itself in the C locale (PEP 538). /proc has what it was given.
        with open("/proc/self/environ", "rb") as given:
            entries = os.fsdecode(given.read()).split("\0")
        del environment["LC_CTYPE"]
        environment.update(e.partition("=")[::2] for e in entries if e.startswith("LC_CTYPE="))
    return environment


def own_command() -> list[str]:
    """The command line that starts this very agentwatch, whatever the environment says."""
    # Root must leave no bytecode in an installation that belongs to someone else,
    # and within a run the attempt would be a breach.
    roots = os.stat(PACKAGE).st_uid == os.stat(sys.prefix).st_uid == 0
    flags = "-I" if roots and "AGENTWATCH_RUN" not in os.environ else "-IB"
    return [sys.executable, flags, ISOLATED]
