"""Compiles a Rego file to regopy's plan, which is OPA's intermediate form, and checks that."""

import json
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

import regopy

from agentwatch.policy.rego.engine import builtins, printed

_GATE = "gate"
_DECISION = "g0.data.agentwatch.decision"
_OWN = f"g0.data.{builtins.PACKAGE}."
_ROOTS = [{"type": "local", "value": 0}, {"type": "local", "value": 1}]  # `input` and `data`
_UNSAFE = "a name here gets no value; check its spelling, or give it one with `some x in ...`"
_MESSAGE = re.compile(r"\(errormsg (\d+):")
_LOGGED = re.compile(rf"(.+)\n\s*-- {_GATE}:(\d+):(\d+)")
_PLACE = re.compile(rf"{_GATE}\|(\d+)\|")


class RegoMistake(Exception):
    """With its line and column, counted from 1."""

    def __init__(self, cause: str, line: int = 1, column: int = 1) -> None:
        super().__init__(cause)
        self.place = line, column


def new_interpreter() -> Any:
    interpreter = regopy.Interpreter()
    interpreter.log_level = regopy.LogLevel.NONE
    return interpreter


def cause_in(errors: str) -> str:
    """Of the first in a tree of errors, as regopy prints it."""
    found = _MESSAGE.search(errors)
    return errors[found.end() :][: int(found[1])] if found else errors[:200]


def compiled(source: str, folder: str) -> Any:
    """A bundle whose query gives the decision. `folder` is for scratch. Raises RegoMistake."""
    plan = _plan(source, folder, None)
    _check(plan)
    used = {call["func"] for _, call in _statements(plan, "CallStmt")}
    plan = _plan(source, folder, builtins.module(used))
    for rule, call in _statements(plan, "CallStmt"):
        if call["func"] in builtins.REPLACED and not rule.startswith(_OWN):
            call.update(func=_OWN + builtins.own_name(call["func"]), args=_ROOTS + call["args"])
    for _, change in _statements(plan, "WithStmt"):
        if [plan["static"]["strings"][step]["value"] for step in change["path"]] == [
            builtins.INPUT
        ]:
            change.update(local=0, path=[])
    for text in plan["static"]["strings"]:  # so that "\u00e9" is "é", as in the input
        if text["value"].startswith('"'):
            text["value"] = json.dumps(json.loads(text["value"], strict=False), ensure_ascii=False)
    with open(folder + "/plan.json", "w", encoding="utf-8", errors="replace") as file:
        json.dump(plan, file, ensure_ascii=False)
    return new_interpreter().load_bundle(folder)


def _plan(source: str, folder: str, helpers: str | None) -> Any:
    interpreter = new_interpreter()
    interpreter.log_level = regopy.LogLevel.ERROR
    try:
        interpreter.add_module(_GATE, source)
        if helpers:
            interpreter.add_module(builtins.PACKAGE, helpers)
        bundle = interpreter.build(f"data.{builtins.PACKAGE}.main" if helpers else "true")
        if not bundle.ok():
            said = _LOGGED.search(printed.take().decode(errors="replace"))
            cause = f"regopy cannot compile it: {said[1]}" if said else "regopy cannot compile it"
            raise RegoMistake(cause, *map(int, said.groups()[1:] if said else ()))
        interpreter.save_bundle(folder, bundle)
    except regopy.RegoError as error:
        place = _PLACE.search(str(error))
        before = source.encode()[: int(place[1]) if place else 0].decode(errors="ignore")
        line, column = before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1
        raise RegoMistake(cause_in(str(error)), line, column) from None
    with open(folder + "/plan.json", encoding="utf-8") as file:
        return json.load(file, strict=False)


def _check(plan: Any) -> None:
    """For what OPA refuses at once, and regopy only when it gets there, or never."""
    rules = {rule["name"] for rule in plan["funcs"]["funcs"]}
    if not any(re.match(rf"{re.escape(_DECISION)}\b", name) for name in rules):
        raise RegoMistake("it has no rule `decision` in `package agentwatch`")
    interpreter, needs = new_interpreter(), dict[str, dict[str, tuple[int, int]]]()
    declared = {each["name"]: each.get("decl") for each in plan["static"]["builtin_funcs"]}
    for rule, call in _statements(plan, "CallStmt"):
        name, place = call["func"], _place(call)
        needs.setdefault(rule, {})[name] = place
        if not (name in rules or name in builtins.REPLACED or interpreter.is_builtin(name)):
            shown = name.removeprefix("g0.")
            raise RegoMistake(f"`{shown}` is no rule, and no function that regopy has", *place)
        takes = len((declared.get(name) or {}).get("args", ()))
        if takes and takes != len(call["args"]) and not name.startswith("internal."):
            raise RegoMistake(f"`{name}` takes {takes} argument{'s' * (takes > 1)}", *place)
    for rule in plan["funcs"]["funcs"]:
        _check_variables(rule)
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        needed, name = error.args[1][:2]
        cause = f"`{name.rpartition('.')[2]}` depends on itself"
        raise RegoMistake(cause, *needs[name][needed]) from None


def _check_variables(rule: Any) -> None:
    """With a misspelt name, a rule that denies would never hold."""
    statements = [part["stmt"] for part in _parts(rule) if "stmt" in part]
    given = (each.get(key) for each in statements for key in ("target", "result", "key", "value"))
    known = {0, 1, *rule["params"], *(local for local in given if type(local) is int)}
    for each in statements:
        operands = [*each.get("args", ()), *(v for v in each.values() if isinstance(v, dict))]
        read = {operand["value"] for operand in operands if operand.get("type") == "local"}
        if not read <= known:
            raise RegoMistake(_UNSAFE, *_place(each))


def _place(statement: Any) -> tuple[int, int]:
    return statement.get("row", 0) + 1, statement.get("col", 0) + 1


def _statements(plan: Any, kind: str) -> Iterator[tuple[str, Any]]:
    """Each with the name of the rule that it is in."""
    for rule in plan["funcs"]["funcs"]:
        yield from (
            (rule["name"], part["stmt"]) for part in _parts(rule) if part.get("type") == kind
        )


def _parts(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from _parts(branch)
