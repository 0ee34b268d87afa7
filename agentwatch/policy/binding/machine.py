"""What binding needs to know about the run's caller."""

import os
import re
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from agentwatch.core.layout import PACKAGE, Layout
from agentwatch.policy.inheritance import inherited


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
    # By secret: the origins that variables and a coding agent's settings add to its `send_to`.
    origins: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)
    is_attached: bool = False  # the run is not ours to furnish, and its files may be a container's
    cgroup: str = ""  # an attached run's own, where it sees that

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


def origin_of(url: str) -> str | None:
    """Without the user, password and path, which may be secret."""
    found = re.match(r"(?i)\s*(https?://)(?:[^/?#]*@)?([^/?#\s]+)", url)
    return found and found[1] + found[2]
