"""The items of the responses API: which are calls, who runs them, and what replaces one."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from agentwatch.bridges import jsontext
from agentwatch.bridges.gateway.apis.exchange import Ruling, ToolCall, qualified, string, text_of
from agentwatch.bridges.jsontext import Json

STAND_IN = "msg_agentwatch"  # how the id of a message that replaces a call begins

# The kinds of call whose arguments are streamed as text: the field, and the events' prefix.
STREAMED = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
# A client runs these, whatever else the item or the reply says.
_CLIENTS = (
    *STREAMED,
    "mcp_approval_request",
    "computer_call",
    "local_shell_call",
    "apply_patch_call",
)
_PROVIDERS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "clock_call",
    "multi_agent_call",
    "program",
)
# Where shell, patch, computer and other built-in tools keep their arguments.
_OBJECT_KEYS = ("arguments", "action", "operation")
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "execution", "caller", "created_by")
_RESULT_KEYS = ("output", "outputs", "result", "results")


def kind_of(item: Json) -> str:
    return string(item.get("type")) or ""


def is_call(item: Json) -> bool:
    return kind_of(item) in (*_CLIENTS, *_PROVIDERS) or kind_of(item).endswith("_call")


def is_result(item: Json) -> bool:
    return kind_of(item).endswith("_output") or kind_of(item) == "mcp_approval_response"


def call_id_of(item: Json) -> str:
    """Of a call, or of the call that a result answers."""
    return string(item.get("call_id") or item.get("approval_request_id") or item.get("id")) or ""


def tool_of(item: Json) -> str:
    name = qualified(item.get("namespace"), item.get("name"))
    return string(name) or kind_of(item).removesuffix("_call")


def result_of(item: Json) -> str:
    return text_of(item.get("output") or item.get("result"))


class Offer:
    """The tools that a request offers, as far as they tell who will run a call."""

    def __init__(self, request: Json) -> None:
        holders = [request, *jsontext.objects(request.get("input"))]
        tools = [tool for holder in holders for tool in jsontext.objects(holder.get("tools"))]
        self._namespaces = [t.get("name") for t in tools if t.get("type") == "namespace"]
        self._bare = [t.get("name") for t in tools if t.get("type") in ("function", "custom")]
        self._shells = {_in_container(tool) for tool in tools if tool.get("type") == "shell"}

    def is_hosted(self, item: Json, answered: bool = False) -> bool:
        """Does the provider run this call? `answered` says that its result is in the reply."""
        kind = kind_of(item)
        if kind in _CLIENTS:
            return False
        if kind == "shell_call" and self._shells:  # a client goes by the tool that it offered
            return self._shells == {True} and (_in_container(item) or not item.get("environment"))
        if kind in _PROVIDERS or item.get("execution") == "server" or _in_container(item):
            return True
        if item.get("execution") == "client":
            return False
        return answered or (kind != "shell_call" and item.get("call_id") is None)

    def is_for_client(self, item: Json) -> bool:
        return is_call(item) and not self.is_hosted(item)

    def call_in(self, item: Json, results: dict[str, str]) -> ToolCall:
        call_id = call_id_of(item)
        if self.is_hosted(item, call_id in results):
            asked = {key: value for key, value in item.items() if key not in _RESULT_KEYS}
            result = results.get(call_id) or text_of(item.get("output"))
            return replace(_read(asked), hosted=True, result=result)
        call, namespace, name = _read(item), item.get("namespace"), item.get("name")
        if call.tool != name and name in self._bare and namespace not in self._namespaces:
            # A client that offered no such namespace may ignore it, and run its own tool.
            return replace(call, problem=call.problem or "the request offers no such namespace")
        return call


def results_in(items: Iterable[Json]) -> dict[str, str]:
    return {call_id_of(item): result_of(item) for item in items if is_result(item)}


def _in_container(holder: Json) -> bool:
    environment = holder.get("environment")
    return isinstance(environment, dict) and kind_of(environment).startswith("container")


def _read(item: Json) -> ToolCall:
    kind, tool = kind_of(item), tool_of(item)
    args: object = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
    if kind in STREAMED:
        tool = qualified(item.get("namespace"), item.get("name"))
        args = item.get("arguments") if kind == "function_call" else {"input": item.get("input")}
    elif key := _object_key(item):
        args = item[key]
    call = ToolCall.of(item.get("call_id") or item.get("id"), tool, args)
    return replace(call, server=string(item.get("server_label")), item=item)


def _object_key(item: Json) -> str | None:
    keys = [key for key in (*_OBJECT_KEYS, "actions") if item.get(key) is not None]
    return keys[0] if len(keys) == 1 and keys[0] in _OBJECT_KEYS else None


def stand_in_id(item: Json) -> str:
    return STAND_IN + hashlib.sha256(jsontext.dumps(item).encode()).hexdigest()[:32]


def under(item: Json, ruling: Ruling) -> Json:
    """A blocked call becomes a message in the same place, so other items keep their indexes."""
    if ruling.refusal:
        return {
            "type": "message",
            "id": stand_in_id(item),
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": ruling.refusal, "annotations": []}],
        }
    if ruling.args is None:
        return item
    if item["type"] != "custom_tool_call" and (key := _object_key(item)):
        as_text = isinstance(item[key], str)
        return {**item, key: jsontext.dumps(ruling.args) if as_text else ruling.args}
    return {**item, **ruling.args}
