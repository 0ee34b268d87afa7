"""What shells, editors and prompts touch when they have a terminal."""

import contextlib
import os
from collections.abc import Iterator

from agentwatch.policy.binding.found import Found
from agentwatch.policy.binding.tools.home import UserHome

SHELL_HISTORY = "~/.bash_history"
# By folder. Most are saved under a like name first, and then renamed.
_HISTORIES = {
    "~": (
        *(".python_history*", ".node_repl_history", ".sqlite_history*", ".wget-hsts"),
        *(".lesshs*", ".viminf*"),
    ),
    "~/.ipython/profile_default": ("history.sqlite*",),
    "state": ("lesshs*",),
    "data": ("lesshs*",),
}
_CONSOLES = ("/dev/console", "/dev/tty0")


def histories(home: UserHome) -> Iterator[Found]:
    """A shell's history stays closed once there is one. See `stand_ins`."""
    for place, names in _HISTORIES.items():
        for folder in home.places(place):
            yield from (Found(folder, name, tight=True, held=True) for name in names)
    for file in home.places(SHELL_HISTORY):
        if not os.path.lexists(file):
            yield Found(file, "", tight=True, held=True)


def closed_consoles(home: UserHome) -> Iterator[Found]:
    """Debian's ~/.bash_logout tries to clear them. Only those that their mode keeps closed."""
    account = home.account
    if not account or account.pw_uid == 0:
        return
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    for device in _CONSOLES:
        with contextlib.suppress(OSError):
            status = os.stat(device)
            bits = 0o066 if status.st_gid in groups else 0o006
            if status.st_uid != account.pw_uid and not status.st_mode & bits:
                yield Found(device, "", tight=True, held=True)
