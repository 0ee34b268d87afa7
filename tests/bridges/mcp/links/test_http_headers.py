import pytest

from agentwatch.bridges.mcp.links import http_headers
from agentwatch.core.errors import AgentwatchError

MARKED = {"type": "string", "x-mcp-header": "A"}


@pytest.mark.parametrize(
    ("value", "header"),
    [
        ("us-west1", "us-west1"),
        (-7, "-7"),
        (False, "false"),
        (None, None),
        ("Hello, 世界", "=?base64?SGVsbG8sIOS4lueVjA==?="),
        (" padded ", "=?base64?IHBhZGRlZCA=?="),
        ("line1\nline2", "=?base64?bGluZTEKbGluZTI=?="),
        ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
    ],
)
def test_values_are_encoded_as_the_protocol_says(value, header):
    mirrors = http_headers.mirrors_of({"properties": {"a": {"properties": {"b": MARKED}}}})
    request = {"method": "tools/call", "params": {"name": "t", "arguments": {"a": {"b": value}}}}
    assert http_headers.mirrored(request, "v", {"t": mirrors}).get("Mcp-Param-A") == header


@pytest.mark.parametrize(
    "schema",
    [
        MARKED,
        {"properties": {"a": {"items": MARKED}}},
        {"anyOf": [{"properties": {"a": MARKED}}]},
        {"$defs": {"default": MARKED}},
        {"properties": {"a": MARKED, "b": MARKED | {"x-mcp-header": "a"}}},
        {"properties": {"a": MARKED | {"x-mcp-header": "A\r\nB"}}},
        {"properties": {"a": MARKED | {"type": "object"}}},
    ],
)
def test_a_mark_in_the_wrong_place(schema):
    with pytest.raises(ValueError, match="x-mcp-header"):
        http_headers.mirrors_of(schema)


def test_data_is_not_taken_for_a_mark():
    assert http_headers.mirrors_of({"properties": {"x-mcp-header": {"default": MARKED}}}) == {}


def test_the_users_headers():
    environment = {"KEY": "hunter2", "BROKEN": "hunter2\nB: 1"}
    assert http_headers.given(["A: Bearer ${KEY}"], environment) == {"A": "Bearer hunter2"}
    for text, cause in [
        ("hunter2", "NAME: VALUE"),
        ("A: ${NO}", "not set"),
        ("A: ${BROKEN}", "ASCII"),
    ]:
        with pytest.raises(AgentwatchError, match=cause) as caught:
            http_headers.given([text], environment)
        assert "hunter2" not in str(caught.value)
