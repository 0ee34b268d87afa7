"""Tool calls written as text ("Action: … Action Input: …"), by models without function calling.

Frameworks read that text leniently: they mend the JSON and guess at the name. So only an exact
name and valid JSON pass, and they are written out afresh.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from agentwatch.bridges import jsontext
from agentwatch.bridges.gateway.apis.exchange import Ruling, ToolCall, ToolResult

_FINAL = "Final Answer:"
_OBSERVATION = "\nObservation:"
_ACTION = re.compile(r"Action[\s\d]*:")
_INPUT = re.compile(r"Action[\s\d]*Input[\s\d]*:")
_OFFERED = re.compile(r"^Action: [^\[\n]{0,200}\[([^\[\]\n]*)\]", re.MULTILINE)


class _Action(NamedTuple):
    thought: str
    tool: str
    arguments: str


def _action(text: str) -> _Action | None:
    name = _ACTION.search(text)
    given = name and _INPUT.search(text, name.end())
    if not name or not given or _FINAL in text[: name.start()]:
        return None
    arguments = text[given.end() :].partition(_OBSERVATION)[0].strip("`* \t\r\n")
    tool = text[name.end() : given.start()].strip("`* \t\r\n")
    return _Action(text[: name.start()], tool, arguments.removeprefix("json"))


def observed(text: str, latest: bool) -> list[ToolResult]:
    """The framework hands a result back by adding it to the model's own message."""
    action, result = _action(text), text.partition(_OBSERVATION)[2].strip()
    return [ToolResult("", action.tool, result, latest)] if action and result else []


@dataclass(frozen=True)
class Format:
    tools: frozenset[str]  # those that the prompt lists, if it does

    @classmethod
    def asked_for(cls, prompt: str) -> "Format | None":
        if "Action Input:" not in prompt or _FINAL not in prompt:
            return None
        listed = _OFFERED.search(prompt)
        return cls(frozenset(map(str.strip, listed[1].split(",") if listed else ())))

    def call(self, text: str) -> ToolCall | None:
        action = _action(text)
        if action is None:
            return None
        call = ToolCall.of(None, action.tool, action.arguments)
        if self.tools and call.tool not in self.tools:
            return replace(call, problem="its name is not exactly one that the prompt lists")
        return call

    def ruled(self, text: str, ruling: Ruling) -> str:
        """For a text that holds a call."""
        action, call = _action(text), self.call(text)
        assert action and call
        if ruling.refusal:
            return f"{_FINAL} {ruling.refusal}"
        arguments = jsontext.dumps(call.args if ruling.args is None else ruling.args)
        return f"{action.thought}Action: {call.tool}\nAction Input: {arguments}"
