"""The HTTP headers of a request to a server: the user's, and those that repeat its body."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import rpc
from agentwatch.core.errors import AgentwatchError

Mirrors = dict[str, tuple[str, ...]]  # for each header's name, the path of its argument

_MARK = "x-mcp-header"
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PLAIN = re.compile(r"([!-~]([ -~]*[!-~])?)?")
_ENCODED = re.compile(r"=\?base64\?.*\?=")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NAMED_BY |= dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")
_HOLD_DATA = ("const", "default", "enum", "examples")  # keywords whose values are no schemas
_HOLD_NAMES = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def given(texts: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """From each `NAME: VALUE`, with `${VARIABLE}` filled in. No error quotes a value."""
    headers = {}
    for text in texts:
        name, colon, value = text.partition(":")
        if not colon or not _TOKEN.fullmatch(name):
            raise AgentwatchError("--header takes `NAME: VALUE`")
        headers[name] = filled(value, environment, f"--header {name}").strip()
        if not _PLAIN.fullmatch(headers[name]):
            raise AgentwatchError(f"--header {name}: the value must be printable ASCII")
    return headers


def filled(text: str, environment: Mapping[str, str], option: str) -> str:
    for variable in _VARIABLE.findall(text):
        if variable not in environment:
            raise AgentwatchError(f"{option}: the variable {variable} is not set")
    return _VARIABLE.sub(lambda found: environment[found[1]], text)


def mirrored(request: Json, version: str, tools: Mapping[str, Mirrors]) -> dict[str, str]:
    """Since protocol 2026-07-28, so that a request can be routed without reading its body."""
    method, params = request["method"], rpc.inner(request, "params")
    values = {"MCP-Protocol-Version": version, "Mcp-Method": method}
    if method in _NAMED_BY:
        values["Mcp-Name"] = params.get(_NAMED_BY[method])
    if method == "tools/call":
        for name, (*above, last) in tools.get(params["name"], {}).items():
            values[f"Mcp-Param-{name}"] = rpc.inner(params, "arguments", *above).get(last)
    return {k: _encoded(v) for k, v in values.items() if isinstance(v, str | int | float)}


def mirrors_of(schema: Any) -> Mirrors:
    """Raises ValueError for a tool that a client has to leave out."""
    found: Mirrors = {}
    for path, marked in _marked(schema, ()):
        name, kinds = marked[_MARK], marked.get("type")
        if not path:
            raise ValueError(f"an {_MARK} is not on a plain property")
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ValueError(f"an {_MARK} is no header's name")
        if name.lower() in map(str.lower, found):
            raise ValueError(f"two properties have the {_MARK} {name}")
        kinds = [kind for kind in kinds if kind != "null"] if isinstance(kinds, list) else [kinds]
        if not all(kind in ("string", "integer", "boolean") for kind in kinds):
            raise ValueError(f"the {_MARK} {name} is not on a string, integer or boolean")
        found[name] = path
    return found


def _marked(
    schema: Any, path: tuple[str, ...] | None
) -> Iterator[tuple[tuple[str, ...] | None, Json]]:
    """The path is None where more than `properties` leads to a schema."""
    for each in schema if isinstance(schema, list) else ():
        yield from _marked(each, None)
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key == _MARK:
            yield path, schema
        elif key in _HOLD_NAMES:
            for name, each in rpc.inner(schema, key).items():
                is_plain = key == "properties" and path is not None
                yield from _marked(each, (*(path or ()), name) if is_plain else None)
        elif key not in _HOLD_DATA:
            yield from _marked(value, None)


def _encoded(value: str | float) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if _PLAIN.fullmatch(text) and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode('utf-8', 'surrogatepass')).decode()}?="
