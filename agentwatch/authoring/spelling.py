"""An action as a person types it, turned into all that the kernel would judge for it."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentwatch.core.paths import absolute, beneath, rebase
from agentwatch.policy import temporary, verbs
from agentwatch.policy.binding.disk import Disk, shebang
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.binding.network import LocalNetwork
from agentwatch.policy.binding.temporary_folders import temporary_folders
from agentwatch.policy.judge import requests
from agentwatch.policy.judge.actions import (
    Action,
    AddressUse,
    FileUse,
    HttpUse,
    Lookup,
    ProgramStart,
)
from agentwatch.policy.judge.profile import Verdict
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge, worst
from agentwatch.policy.matching import targets
from agentwatch.policy.mistakes import PolicyError, quote, suggest

OPS = (*verbs.OF_OP, "resolve", "http")
_MAX_SCRIPTS = 5  # as in the kernel: a script's interpreter may be a script
_SOME_PROCESS = "/proc/2"  # the kernel sees a number in place of /proc/self
_HTTPS = 443
_LAST_PORT = 65535


class Part(NamedTuple):
    subject: str  # as it is shown
    action: Action


def judge_parts(grants: Sequence[Grant], parts: Sequence[Part]) -> tuple[str, Verdict]:
    """The worst verdict, and its subject. A script with `children: any` frees its interpreter."""
    found = []
    for part in parts:
        found.append(judge(grants, part.action))
        if found[-1].children:
            grants = [grant._replace(free=True) for grant in grants]
    verdict = worst(found)
    return parts[found.index(verdict)].subject, verdict


class Speller:
    """Looks up paths, programs and /etc/hosts. It asks no name server, and contacts nothing."""

    def __init__(self, machine: Machine) -> None:
        self._home = machine.home
        self._disk = Disk(machine)
        self._network = LocalNetwork()
        self._temporary = temporary_folders(machine, self._disk)

    def parts(self, op: str, target: str, argv: Sequence[str] = ()) -> list[Part]:
        """Raises PolicyError for what names no action."""
        if op not in OPS:
            raise PolicyError(f"{quote(op)} is not an operation; {suggest(op, OPS)}")
        if not target or "\0" in target:
            raise PolicyError(f"{quote(target)} is not a target")
        if op == "exec":
            return list(self._program(target, list(argv)))
        if op == "http":
            use = self._request(" ".join([target, *argv]))
            return [Part(f"{use.method} {use.origin}{use.path}", use)]
        if argv:
            raise PolicyError(f"only `exec` takes arguments; `{op}` takes one target")
        if op == "resolve":
            return [Part(target, Lookup(_host_name(target)))]
        if op not in ("connect", "listen"):
            path = self._file(op, target)
            folder = op == "mkdir" or os.path.isdir(path)
            return [Part(path, FileUse(verbs.OF_OP[op], path, None, self._alias(path), folder))]
        if not target.startswith(("unix:", "/", ".", "~")):
            return [Part(target, self._address(op, target))]
        name = target.removeprefix("unix:")
        name = name if name.startswith("@") else self._disk.resolve(self._typed(name))
        return [Part("unix:" + name, FileUse(op, name, alias=self._alias(name)))]

    def _alias(self, path: str) -> str | None:
        """What is in a temporary folder now is not the run's. Anything else there could be."""
        folder = temporary.folder_of(path, self._temporary)
        if folder is None or os.path.lexists(f"{folder}/{path[len(folder) + 1 :].split('/')[0]}"):
            return None
        return temporary.alias(path, folder)

    def _typed(self, path: str) -> str:
        path = self._home + path[1:] if path == "~" or path.startswith("~/") else path
        return os.path.join(self._disk.cwd, path)

    def _file(self, op: str, target: str) -> str:
        folder, name = os.path.split(self._typed(target))
        if op in ("delete", "rename", "link"):  # these act on a symlink itself
            path = absolute(name, self._disk.resolve(folder))
        else:
            path = self._disk.resolve(f"{folder}/{name}")
        return rebase(path, "/proc/self", _SOME_PROCESS) if beneath(path, "/proc/self") else path

    def _program(self, target: str, args: list[str]) -> Iterator[Part]:
        path = self._typed(target) if "/" in target else self._disk.which(target)
        path = path or "/usr/bin/" + target  # not installed here; judge it where it would be
        if args and os.path.basename(args[0]) == os.path.basename(target):
            args = args[1:]
        if shebang(path):
            script = absolute(path, "/")
            yield Part(script, ProgramStart(script, args))
        for _ in range(_MAX_SCRIPTS):
            if line := shebang(path):
                path, args = self._typed(line[0]), [*line[1:], path, *args]
        path = self._disk.resolve(path)
        yield Part(path, ProgramStart(path, args, self._alias(path)))

    def _request(self, text: str) -> HttpUse:
        """A URL alone is a GET."""
        words = text.split()
        if len(words) not in (1, 2):
            raise PolicyError(f"{quote(text)} is not a request; write METHOD URL")
        try:
            use = requests.request(["GET", *words][-2], words[-1].partition("#")[0])
        except ValueError as error:
            raise PolicyError(str(error)) from None
        place = self._address("connect", use.origin.target)
        return use._replace(address=use.address or place.address, names=place.names, own=place.own)

    def _address(self, verb: str, target: str) -> AddressUse:
        place, port = _endpoint(target)
        names: list[str] = []
        try:
            address: str | None = str(targets.address(place))
        except ValueError:
            names = [_host_name(place)]
            address = self._network.address_of(names[0])
        if address is None:
            return AddressUse(verb, None, port, names)
        names += self._network.names_of(address)
        return AddressUse(verb, address, port, names, self._network.is_own(address))


def _host_name(text: str) -> str:
    try:
        return targets.host_name(text)
    except ValueError as error:
        raise PolicyError(str(error)) from None


def _endpoint(target: str) -> tuple[str, int]:
    if "://" in target:
        try:
            url = targets.of_url(target, 0)
        except ValueError as error:
            raise PolicyError(f"{quote(target)} is not a plain URL: {error}") from None
        return url.host or str(url.network).partition("/")[0], url.ports[0]
    place, port = targets.split_port(target)
    if port is None:
        return place, _HTTPS
    if not port.isascii() or not port.isdigit() or int(port[:6]) > _LAST_PORT:
        raise PolicyError(f"{quote(target)} has no valid port; write HOST:PORT or [IPV6]:PORT")
    return place, int(port)
