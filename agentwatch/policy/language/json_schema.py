"""The policy language as a JSON Schema for editors, derived from the models that load it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from agentwatch.core import durations, sizes
from agentwatch.policy.language.models import PolicyFile

# Shown on hover.
_KEYS = {
    "extends": "Built-in names or files. A base's rules stay, and its stricter setting wins.",
    "mode": "In audit mode the verdicts are the same, and nothing is stopped.",
    "on_forbidden": "The response to an action that a forbid rule names. Default: kill.",
    "on_ungranted": "The response to an action that nothing allows. Default: deny.",
    "ask_timeout": "How long an action waits for a person under `ask`. Default: 5m.",
    "unknown_tools": "An allowed one has `everywhere` and `every_tool` only. Default: block.",
    "redact": "RE2 patterns, masked in every field before it is stored.",
    "undo": "What is kept so that changes can be taken back, or false. On by default.",
    "max_size": "Of all that undo keeps (default: 2GiB), or of each stored result (4KiB).",
    "store_results": "Stores each call's result, redacted and cut to `max_size`. Default: false.",
    "rego": "Rego whose data.agentwatch.decision each call must pass too: a `file`, or a `url`.",
    "url": "An OPA server, as http://127.0.0.1:8181.",
    "text": "The Rego itself, in place of the file's.",
    "history": "The session's earlier calls: each a tool, with any role, decision and count.",
    "keep_for": "How long contents are kept after a run has ended. Default: 7d.",
    "skip": "Paths whose changes are not kept, beside caches and temporary folders.",
    "everywhere": "Rules that hold in and outside calls.",
    "orchestrator": "Rules that hold outside calls only.",
    "every_tool": "Rules that hold in every call.",
    "alerts": "Rules, by name, on what is allowed. They open an incident and stop nothing.",
    "enabled": "false turns a built-in alert or secret off.",
    "severity": "Of the incident that the alert opens. Default: medium.",
    "after": "What must have come first. Leave it out to alert on one action.",
    "then": "The action that raises the alert.",
    "delete": "Paths that are deleted.",
    "send": "Targets, written as for `connect`, to which data is sent.",
    "run_download": "Targets from which a program or script is fetched, and then run.",
    "signal": "Kinds of threat signal, each with any `detail` pattern.",
    "by": "Only these programs, by name.",
    "not_by": "Any program but these, by name.",
    "skip_searches": "Leaves out files that grep or rg opens and its arguments do not name.",
    "skip_orchestrator": "Leaves out what a process that makes calls does outside them.",
    "policies": "The role-first form, on top of builtin:default.",
    "expect": "Cases that `agentwatch policy check` tries.",
    "forbid": "Wins over any grant. Forbidding `read` also forbids writing and running.",
    "lift": "Exceptions to the forbids of built-ins, and to liftable ones. Grants nothing.",
    "liftable": "Lets a `lift` make an exception to this forbid. Default: only in a built-in.",
    "exec": "Programs, by path or by their name on PATH. Grants reading too.",
    "read": "A path covers all beneath it. `*` stays within a name, `**` crosses folders.",
    "write": "Create, truncate, delete, rename and attributes. Grants reading too.",
    "connect": "host:port, *.host, an address or CIDR, unix:PATH, any, public, loopback or self.",
    "listen": "Addresses and ports to bind, written as for `connect`.",
    "http": "METHOD URL, with `*` for any method and wildcards in the path. Grants connecting too.",
    "secrets": "Variables that hold a placeholder in the run. In a scope: those that it may send.",
    "send_to": "The origins that may get the value, as https://api.github.com or ${BASE_URL}.",
    "optional": "The run starts even if the secret has no value.",
    "header": "The one header in which the value is sent. Default: Authorization.",
    "query": "The one parameter of the URL in which the value is sent.",
    "file": "A Rego file. Of a secret: its value, or NAME=value lines. Default: the environment,"
    " then ./.env.",
    "except": "Paths that this rule leaves out.",
    "files_only": "Forbids anything of that name but a folder.",
    "names_only": "Grants a listing of the folder, and nothing in it.",
    "children": "Lets the program start others, under the call's other rules.",
    "missing": "What to do with a path that does not exist when the run starts.",
    "drop_env": "Variables, with `*`, that the call's child processes do not get.",
    "roles": "The roles that may call the tool: names or `*` patterns, each with any extras.",
    "when": "CEL over tool, role, args, user, session and history. The call is blocked unless it is"
    " true. Under `approval`, the call waits unless it is false.",
    "within": "Where a path or URL may lead. In an alert: both steps lie in one `call` or `run`.",
    "otherwise": "`constrain` clamps to min, max or max_length in place of blocking.",
    "approval": "Each call waits for `agentwatch approvals approve`.",
    "log": "Marks the calls for attention.",
    "taints": "Labels for the files that the tool writes and the result that it returns.",
    "refuses": "Labels that the tool may not read, or be given in an argument.",
    "isolate": "Where a body runs. Default: on its caller's thread, wherever that is as safe.",
    "background": "Processes, threads and tasks that outlive a call keep its grant.",
    "sha256": "The tool's source hash, from `agentwatch tools`. A changed tool is blocked.",
}

_NULL = {"type": "null"}
_STRING = {"type": "string"}
# By the name of the validator that accepts them.
_ALSO: dict[str, list[JsonSchemaValue]] = {
    "_roles": [{"type": "array", "items": _STRING}, _STRING],
    "_approval": [{"type": "boolean"}],
    "_alert": [{"const": False}, _NULL],
    "_alerts": [_NULL],
    "_declared": [{"const": False}],
    "_secrets": [_NULL],
    "_results": [{"type": "boolean"}],
    "_undo": [{"type": "boolean"}],
    "as_bytes": [{**_STRING, "pattern": sizes.PATTERN}],
    "as_seconds": [{**_STRING, "pattern": durations.PATTERN}],
}


class _Generator(GenerateJsonSchema):
    """Adds the shorter spellings that the models' validators accept."""

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        full = super().function_before_schema(schema)
        forms = list(full.get("anyOf", [full]))
        name = schema["function"]["function"].__name__
        if name in ("as_list", "_values"):
            forms += [form["items"] for form in forms if "items" in form]
        if name in ("as_list", "as_table") and _NULL not in forms:
            forms.append(_NULL)
        forms += _ALSO.get(name, [])
        return full if len(forms) == 1 else {"anyOf": forms}

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        full = super().model_schema(schema)
        del full["title"]
        for key, field in full["properties"].items():
            if key in _KEYS:
                field["description"] = _KEYS[key]
        short = schema["cls"].shorthand
        # An editor reads `~` as null and the program `true` as a boolean; the loader does not.
        kinds = ["string", "number", "boolean"] if short else []
        return {**full, "type": ["object", *kinds, "null"]}

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().str_schema(schema), "type": ["string", "number", "boolean"]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def text() -> str:
    schema = PolicyFile.model_json_schema(schema_generator=_Generator)
    head = {"$schema": _Generator.schema_dialect, "title": "agentwatch policy"}
    return json.dumps({**head, **schema}, indent=1) + "\n"
