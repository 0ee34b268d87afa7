"""What binding needs to know about the run's caller. Imports nothing heavy: `run` builds one."""

import os
import stat
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from agentwatch.core.layout import PACKAGE, Layout

# Only variables that say where files are. None of them holds a secret.
VARIABLES = (
    "CREWAI_STORAGE_DIR",
    "CURL_CA_BUNDLE",
    "LD_LIBRARY_PATH",
    "PYENV_VERSION",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TMPDIR",
    "VIRTUAL_ENV",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
)


@dataclass(frozen=True)
class Machine:
    cwd: str
    logical_cwd: str = ""  # $PWD, which may lead there through symlinks
    home: str = "/"
    path: str = os.defpath
    uid: int = 0
    gid: int = 0
    command: tuple[str, ...] = ()
    pythonpath: str = ""
    stdio: tuple[str, ...] = ()  # the files and terminals behind stdout and stderr
    stdin: tuple[str, ...] = ()  # apart, as an input file must not become writable
    state_dir: str = ""
    installation: tuple[str, ...] = ()  # agentwatch's package folder and interpreter prefixes
    launcher: tuple[str, ...] = ()  # its console script and interpreter
    environment: Mapping[str, str] = field(default_factory=dict, hash=False)

    @classmethod
    def here(cls, command: Sequence[str] = (), state_dir: str | None = None) -> "Machine":
        cwd = os.getcwd()
        logical = os.environ.get("PWD", "")
        scripts = [os.path.join(sysconfig.get_path("scripts"), "agentwatch")]
        if os.path.basename(sys.argv[0]) == "agentwatch":
            scripts.append(os.path.abspath(sys.argv[0]))
        return cls(
            cwd=cwd,
            logical_cwd=logical if logical[:1] == "/" and os.path.realpath(logical) == cwd else cwd,
            home=os.path.expanduser("~"),
            path=os.environ.get("PATH", os.defpath),
            uid=os.getuid(),
            gid=os.getgid(),
            command=tuple(command),
            pythonpath=os.environ.get("PYTHONPATH", ""),
            state_dir=Layout(state_dir).root,
            installation=tuple(dict.fromkeys((PACKAGE, sys.prefix, sys.base_prefix))),
            launcher=(*filter(os.path.isfile, dict.fromkeys(scripts)), sys.executable),
            **inherited(os.environ),
        )

    def to_json(self) -> dict[str, Any]:
        return {k: list(v) if type(v) is tuple else v for k, v in asdict(self).items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Machine":
        given = {f.name: data[f.name] for f in fields(cls) if data.get(f.name) is not None}
        values: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in given.items()}
        return cls(**values)


def inherited(environment: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a `Machine` that come from this process's stdio and an environment."""
    return {
        "stdio": _behind(1, 2) + (_behind(0) if os.isatty(0) else ()),
        "stdin": _behind(0),
        "environment": {name: environment[name] for name in VARIABLES if environment.get(name)},
    }


def _behind(*descriptors: int) -> tuple[str, ...]:
    found = []
    for descriptor in descriptors:
        try:
            mode = os.fstat(descriptor).st_mode
            path = os.readlink(f"/proc/self/fd/{descriptor}")
        except OSError:
            continue
        if path.startswith("/") and not stat.S_ISDIR(mode):
            found.append(path)
    return tuple(dict.fromkeys(found))
