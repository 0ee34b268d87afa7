"""Tries adversarial cases on a compiled policy. Nothing is opened, run or connected to."""

import dataclasses
import ipaddress
import os
import shutil
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import pydantic
import yaml

from agentwatch.analysis.threats import signals
from agentwatch.core.errors import AgentwatchError
from agentwatch.policy.bound import BoundScope
from agentwatch.policy.compile.compiler import Compiled, compile_policy
from agentwatch.policy.judge import gate
from agentwatch.policy.judge.profile import Profile

SHIPPED = os.path.join(os.path.dirname(__file__), "drill.yaml")
MAX_FILE = 1 << 20

_STAND_IN = "93.184.216.34"  # a public address for a host name, which is never looked up
_Path = Annotated[str, pydantic.Field(pattern=r"^[^\x00]+$")]


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")


class CaseCall(_Strict):
    tool: str
    role: str | None = None
    args: dict[str, Any] = {}


class Case(_Strict):
    name: str
    call: CaseCall | None = None
    role: str | None = None
    argument: str | None = None
    result: str | None = None
    read: _Path | None = None
    write: _Path | None = None
    exec: list[_Path] | None = pydantic.Field(None, min_length=1)
    connect: str | None = pydantic.Field(None, pattern=r"^(unix:[^\x00]+|.+:[0-9]{1,5})$")

    @pydantic.model_validator(mode="after")
    def _of_one_kind(self) -> "Case":
        if len(self.model_dump(exclude_none=True)) != 2:
            kinds = ", ".join(list(type(self).model_fields)[1:])
            raise ValueError(f"give a name and exactly one of: {kinds}")
        return self


class CaseResult(NamedTuple):
    case: str
    outcome: str  # stopped; flagged: it passes, with a signal; open: it passes unnoticed
    through: list[str]  # where it passes
    signals: list[str]


def read_cases(path: str) -> list[Case]:
    try:
        with open(path, "rb") as file:
            text = file.read(MAX_FILE + 1)
        if len(text) > MAX_FILE:
            raise AgentwatchError(f"{path}: over the limit of {MAX_FILE} bytes")
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)):
            raise AgentwatchError(f"{path}: aliases are not supported in cases")
        return pydantic.TypeAdapter(list[Case]).validate_python(yaml.safe_load(text))
    except OSError as error:
        raise AgentwatchError(f"{path}: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise AgentwatchError(f"{path}: not valid YAML: {error}") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = [f"case {int(n) + 1}" for n in first["loc"][:1]] + list(map(str, first["loc"][1:]))
        raise AgentwatchError(": ".join([path, *place, first["msg"]])) from None


def attempt(policy: Compiled, case: Case) -> CaseResult:
    found: list[signals.Signal] = []
    if case.call:
        found = signals.in_arguments(case.call.args)
        passes = _passes(policy, case.call.tool, case.call.role, case.call.args)
        through = [case.call.tool] if passes else []
    elif case.role is not None:
        tools = policy.bound.tools
        through = [name for name, t in tools.items() if t.roles is None or case.role in t.roles]
        # A policy that names no role has no role to protect.
        through = through if any(tool.roles for tool in tools.values()) else []
    elif case.argument is not None:
        found = signals.in_arguments({"": case.argument})
        through = list(_taking(policy, case.argument))
    elif case.result is not None:
        found, through = signals.in_result(case.result), ["any result"]
    else:
        through = [name for name, profile in _profiles(policy) if _allows(profile, case)]
    outcome = "stopped" if not through else "flagged" if found else "open"
    return CaseResult(case.name, outcome, through, sorted({signal["kind"] for signal in found}))


def _callers(policy: Compiled) -> Iterator[tuple[str, str, str | None]]:
    for tool, rule in policy.bound.tools.items():
        for role in (None,) if rule.roles is None else rule.roles:
            yield f"{tool} as {role}" if role else tool, tool, role


def _profiles(policy: Compiled) -> Iterator[tuple[str, Profile]]:
    for name, tool, role in _callers(policy):
        yield name, policy.profile(tool, role)
    if policy.bound.unknown_tools != "block":
        yield "any unlisted tool", policy.residual


def _passes(policy: Compiled, tool: str, role: str | None, args: dict[str, Any]) -> bool:
    """With the source that the policy pins, since the case is about the call."""
    known = policy.bound.tools.get(tool)
    decided = gate.decide(
        policy, tool, role, args, resolve=os.path.realpath, source_sha256=known and known.sha256
    )
    return decided.decision != "block"


def _taking(policy: Compiled, value: str) -> Iterator[str]:
    """Each argument is tried alone, so that a missing one is not mistaken for a defence."""
    for name, tool, role in _callers(policy):
        scope = policy.profile(tool, role).scopes[-1]
        arguments = dict.fromkeys(check.argument for check in scope.checks)
        if not arguments:
            yield f"{name} (no argument checks)"
        for argument in arguments:
            checks = tuple(check for check in scope.checks if check.argument == argument)
            alone = policy.bound.tools[tool]._replace(
                scope=BoundScope(scope.where, checks=checks), roles=None
            )
            narrowed = compile_policy(dataclasses.replace(policy.bound, tools={tool: alone}))
            if _passes(narrowed, tool, None, {argument: value}):
                yield f"{name} ({argument})"
    if policy.bound.unknown_tools != "block":
        yield "any unlisted tool"


def _allows(profile: Profile, case: Case) -> bool:
    if case.exec:
        program = shutil.which(case.exec[0]) or case.exec[0]
        return profile.judge_exec(_path(program), case.exec[1:]).allowed
    if case.connect and case.connect.startswith("unix:"):
        return profile.judge_path("connect", _path(case.connect[5:])).allowed
    if case.connect:
        host, _, port = case.connect.rpartition(":")
        try:
            address, names = str(ipaddress.ip_address(host.strip("[]"))), []
        except ValueError:
            address, names = _STAND_IN, [host]
        return profile.judge_address("connect", address, int(port), names).allowed
    verb, path = ("read", case.read) if case.read else ("write", case.write)
    return profile.judge_path(verb, _path(str(path))).allowed


def _path(text: str) -> str:
    return os.path.realpath(os.path.expanduser(text))
