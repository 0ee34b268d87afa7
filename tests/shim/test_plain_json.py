import dataclasses
import enum
import json
from pathlib import Path

import pydantic
import pytest

from agentwatch.shim.plain_json import plain, result_bytes


class Colour(str, enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


class Model(pydantic.BaseModel):
    where: Path


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Path("a/b"), "a/b"),
        (b"caf\xe9", "caf\udce9"),
        (Colour.RED, "red"),
        ({1: (True, None), "s": {2, 1}}, {"1": [True, None], "s": [1, 2]}),
        ([Point(1), Model(where=Path("x"))], [{"x": 1}, {"where": "x"}]),
        ([float("nan"), float("inf"), 0.5], ["nan", "inf", 0.5]),
        (range(2), "range(0, 2)"),
    ],
)
def test_values_become_strict_json(value: object, expected: object) -> None:
    assert json.loads(json.dumps(plain(value), allow_nan=False)) == expected


def test_a_value_that_contains_itself_is_refused() -> None:
    loop: list[object] = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        plain(loop)


def test_a_dataclass_is_given_once_only_where_it_leads_back_to_itself() -> None:
    shared, root = Point(1), Point([])
    root.x.append(Point(root))
    assert plain([shared, shared]) == [{"x": 1}, {"x": 1}]
    assert plain(root) == {"x": [{"x": "<Point again>"}]}


def test_equal_results_give_equal_bytes() -> None:
    assert result_bytes({"b": 1, "a": "é"}) == '{"a":"é","b":1}'.encode()
    assert result_bytes("é") == result_bytes("é".encode())
