"""What is to run and as whom, worked out before the daemon is asked."""

import contextlib
import os
import pwd
import stat
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import PACKAGE, RUN_PYTHON, RUN_TMP, Layout
from agentwatch.core.linux import credentials
from agentwatch.core.linux.credentials import Credentials
from agentwatch.core.paths import beneath, outermost
from agentwatch.policy.inheritance import inherited
from agentwatch.sandbox.caller import Caller

# Holds sitecustomize.py. Beside a plain file, a Python that has lost PYTHONDONTWRITEBYTECODE
# would try to write bytecode, and that would count as tampering.
STARTUP_ARCHIVE = RUN_PYTHON + "/startup.zip"
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


class Wiring(NamedTuple):
    """What makes a coding agent's tools calls. Names are relative to its folder in the run."""

    agent: str
    link: str  # the program that it gets as its hook and shell
    command: tuple[str, ...]  # in place of the one that was typed
    env: Mapping[str, str]
    names: Sequence[str]  # of the link
    files: Mapping[str, str]
    warnings: Sequence[str] = ()
    covers: Mapping[str, str] = {}  # each program moves to FOLDER/program, for FOLDER/cover
    # The variables that hold its model's key, each with the URLs that its settings have for one.
    key_urls: Mapping[str, Sequence[str]] = {}
    key_endings: Sequence[str] = ()  # by which its settings know keys


class CoveredFile(NamedTuple):
    """A file that supplies secrets, as the run is to see it."""

    path: str
    text: str
    uid: int
    gid: int
    mode: int


class Plan(NamedTuple):
    layout: Layout
    command: tuple[str, ...]
    program: str
    user: str
    who: Credentials
    environment: dict[str, str]
    umask: int
    cwd: str
    script: str
    caller: Credentials
    wiring: Wiring | None = None
    # These come from `sandbox.secrets`.
    covered: tuple[CoveredFile, ...] = ()
    origins: Mapping[str, Sequence[str]] = {}
    warnings: Sequence[str] = ()
    holder: Sequence[Any] | None = None  # where a daemon finds the values

    def agent_environment(self, run_id: str, private_tmp: bool) -> dict[str, str]:
        given = self.environment.get("PYTHONPATH")
        return self.environment | {
            **(self.wiring.env if self.wiring else {}),
            "AGENTWATCH_RUN": run_id,
            "TMPDIR": RUN_TMP if private_tmp else self.environment.get("TMPDIR") or "/tmp",
            "PYTHONPATH": ":".join(filter(None, (STARTUP_ARCHIVE, RUN_PYTHON, given))),
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def proxy_variables(self) -> dict[str, str]:
        given = self.environment
        names = (name for stem in _PROXY_VARIABLES for name in (stem, stem.upper()))
        return {name: given[name] for name in names if given.get(name)}

    def launcher(self) -> tuple[str, ...]:
        """The `agentwatch` script and its interpreter."""
        beside = os.path.join(os.path.dirname(sys.executable), "agentwatch")
        scripts = {os.path.normpath(s) for s in (self.script, beside) if s.endswith("/agentwatch")}
        return (*sorted(filter(os.path.isfile, scripts)), sys.executable)

    def machine(self) -> dict[str, Any]:
        """The fields of the `Machine` that the policy is bound to: the agent's, and not root's."""
        given = self.environment
        launcher = self.launcher()
        return dict(
            cwd=self.cwd,
            logical_cwd=self._logical_cwd(),
            home=given.get("HOME") or _home(self.who.uid),
            path=given.get("PATH", os.defpath),
            uid=self.who.uid,
            gid=self.who.gid,
            pythonpath=given.get("PYTHONPATH", ""),
            command=self.command,
            state_dir=self.layout.root,
            installation=installation(PACKAGE, sys.prefix, sys.base_prefix, *launcher),
            launcher=launcher,
            origins=self.origins,
            **inherited(given),
        )

    def _logical_cwd(self) -> str:
        claimed = self.environment.get("PWD", "")
        with contextlib.suppress(OSError):
            if claimed.startswith("/") and os.path.samefile(claimed, self.cwd):
                return os.path.normpath(claimed)
        return self.cwd


def make(layout: Layout, caller: Caller, command: tuple[str, ...], user: str | None) -> Plan:
    if not caller.cwd:
        raise AgentwatchError("the working folder no longer exists; `cd` to one that does")
    if beneath(caller.cwd, layout.root):
        raise AgentwatchError(
            f"the working folder lies in the state folder {layout.root}, which a run cannot see. "
            "Work elsewhere, or choose another --state-dir"
        )
    who, environment = caller.credentials, caller.environment
    if user is not None:
        account = _account(user)
        name, gid = account.pw_name, account.pw_gid
        who = Credentials(account.pw_uid, gid, os.getgrouplist(name, gid))
        environment = environment | {"HOME": account.pw_dir, "USER": name, "LOGNAME": name}
    else:
        name = _name(who.uid)
    with credentials.borrowed(who):
        program = _find(command[0], environment.get("PATH", os.defpath), name)
    return Plan(
        layout,
        command,
        program,
        name,
        who,
        environment,
        caller.umask,
        caller.cwd,
        caller.script,
        caller.credentials,
    )


def check_stdio() -> None:
    for fd in range(3):
        try:
            mode = os.fstat(fd).st_mode
        except OSError:  # closed: the next descriptor that we open must not land here
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
            continue
        if stat.S_ISDIR(mode):
            raise AgentwatchError(
                f"descriptor {fd} is a folder, which would lead out of the run's mounts. "
                "Redirect it to a file or to /dev/null"
            )


def _account(user: str) -> pwd.struct_passwd:
    with contextlib.suppress(KeyError):
        return pwd.getpwnam(user)
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        return pwd.getpwuid(int(user))
    raise AgentwatchError(f"--user {user}: no such user; `getent passwd` lists the accounts")


def _name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _home(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_dir
    except KeyError:
        return "/"


def _find(name: str, path: str, user: str) -> str:
    places = [name] if "/" in name else [os.path.join(d or ".", name) for d in path.split(":")]
    files = [place for place in places if os.path.isfile(place)]
    for file in files:
        if os.access(file, os.X_OK, effective_ids=True):
            return file
    if files:
        raise AgentwatchError(
            f"{files[0]} is not executable for {user}; `chmod +x` it, or name its interpreter"
        )
    if "/" in name:
        raise AgentwatchError(
            f"command not found: {name}. Check the path, and that {user} may reach it"
        )
    raise AgentwatchError(f"command not found: {name}. Install it, or give its full path")


def installation(*known: str) -> tuple[str, ...]:
    """All that root will run the next time. A user's own site-packages lies in no prefix."""
    click = (
        sys.modules["click"].__spec__ if "click" in sys.modules else PathFinder.find_spec("click")
    )
    if not click or not click.origin:
        raise AgentwatchError("its library click is missing; install agentwatch again")
    libraries = os.path.dirname(os.path.dirname(click.origin))
    return tuple(outermost(map(os.path.realpath, (*known, libraries))))


def release_stdio(*fds: int) -> None:
    """So that the other end of a pipe notices when the agent closes it."""
    with open(os.devnull, "r+b", buffering=0) as null:
        for fd in fds:
            os.dup2(null.fileno(), fd)
