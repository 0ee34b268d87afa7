"""A file of cases for `drill`. It is read as a policy is."""

import os
from typing import Annotated

import pydantic

from agentwatch.policy.language import yaml_reader
from agentwatch.policy.language.fields import Arguments, Many, Model
from agentwatch.policy.mistakes import PolicyError

SHIPPED = os.path.join(os.path.dirname(__file__), "drill.yaml")
_KINDS = ("call", "role", "argument", "result", "read", "write", "exec", "connect")
_Path = Annotated[str, pydantic.Field(pattern=r"^[^\x00]+$")]


class CaseCall(Model):
    tool: str
    role: str | None = None
    args: Arguments = {}  # noqa: RUF012 (pydantic copies mutable defaults)


class Case(Model):
    name: str
    call: CaseCall | None = None
    role: str | None = None
    argument: str | None = None
    result: str | None = None
    read: _Path | None = None
    write: _Path | None = None
    exec: Annotated[Many[_Path], pydantic.Field(min_length=1)] | None = None
    connect: str | None = pydantic.Field(None, pattern=r"^(unix:[^\x00]+|.+:[0-9]{1,5})$")

    @pydantic.model_validator(mode="after")
    def _of_one_kind(self) -> "Case":
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"give a name and exactly one of: {', '.join(_KINDS)}")
        return self


def read(path: str) -> list[Case]:
    try:
        with open(path, "rb") as file:  # unlike a policy, it may be a pipe
            text = yaml_reader.decode(file.read(yaml_reader.MAX_BYTES + 1), path)
    except OSError as error:
        raise PolicyError(f"{path}: {error.strerror}") from None
    data = yaml_reader.parse(text, path)
    if not isinstance(data, list):
        raise PolicyError(f"{path}: give a list of cases, each with a `name`")
    return [_case(item, f"{path}: case {number}") for number, item in enumerate(data, 1)]


def _case(data: object, place: str) -> Case:
    try:
        return Case.model_validate(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
    problem = ": ".join(
        [place, *map(str, first["loc"]), first["msg"].removeprefix("Value error, ")]
    )
    where = getattr(data, "where", None)
    raise PolicyError(f"{problem} ({where})" if where else problem)
