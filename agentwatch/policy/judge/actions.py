"""The things that the judge can be asked about. Paths are absolute, and taken as they are."""

from collections.abc import Sequence
from typing import NamedTuple

from agentwatch.policy.matching.urls import Origin


class FileUse(NamedTuple):
    """Of a file, or with `connect` and `listen` of a Unix socket."""

    verb: str
    path: str
    known_as: str | None = None  # the same file's name when the policy was bound
    alias: str | None = None  # its name beneath `${tmp}`, if it has one
    folder: bool = False


class ProgramStart(NamedTuple):
    path: str
    args: Sequence[str] = ()  # after the program's own name
    alias: str | None = None


class AddressUse(NamedTuple):
    verb: str
    address: str | None  # None stands for whichever public address the names lead to
    port: int
    names: Sequence[str] = ()  # those that lead to the address
    own: bool = False  # the address is one of the machine's


class Lookup(NamedTuple):
    name: str


class HttpUse(NamedTuple):
    """Made by `requests.request`."""

    method: str
    origin: Origin
    path: str  # without `.` and `..`; this is what the origin is to get
    query: str = ""  # with its `?`
    address: str | None = None  # these three as in `AddressUse`
    names: Sequence[str] = ()
    own: bool = False


class SecretUse(NamedTuple):
    name: str
    origin: Origin


Action = FileUse | ProgramStart | AddressUse | Lookup | HttpUse | SecretUse
