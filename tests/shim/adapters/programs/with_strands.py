"""Unmodified Strands Agents. Each variant's name picks the LLM's script."""

import asyncio
import json

import bodies
from strands import Agent, ToolContext, tool
from strands.models.openai import OpenAIModel
from strands.session import FileSessionManager
from strands.tools.tools import PythonAgentTool
from strands.types.tools import AgentTool

errors = []


def agent(script, name="Researcher", tools=None, **options):
    tools = tools or [tool(body) for body in bodies.ALL]
    options |= {"name": name, "system_prompt": f"[{script}]", "callback_handler": None}
    return Agent(OpenAIModel(model_id="gpt-4o-mini"), tools=tools, **options)


def answer(agent, result):
    parts = (part for message in agent.messages for part in message["content"])
    results = [part["toolResult"] for part in parts if "toolResult" in part]
    errors.extend(each["toolUseId"] for each in results if each["status"] == "error")
    return str(result).strip()


def run(agent):
    return answer(agent, agent("Go."))


async def streamed(agent):
    events = [event async for event in agent.stream_async("Go.")]
    return answer(agent, events[-1]["result"])


def result_of(body, use):
    text = body(**use["input"])
    return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": text}]}


def of_module(body):
    """As the tools of `strands_tools` are."""
    return PythonAgentTool(
        body.__name__, tool(body).tool_spec, lambda use, **_: result_of(body, use)
    )


class Plain(AgentTool):
    tool_type = "python"
    tool_name = property(lambda self: self.body.__name__)
    tool_spec = property(lambda self: tool(self.body).tool_spec)

    def __init__(self, body):
        super().__init__()
        self.body = body

    async def stream(self, tool_use, invocation_state, **kwargs):
        yield result_of(self.body, tool_use)


@tool(context=True)
def delegate_work_to_coworker(task: str, tool_context: ToolContext) -> str:
    """Takes the context."""
    return run(agent("coworker", "Writer"))


if bodies.IS_CONTROL:
    results = {"control": run(agent("control"))}
else:
    export, publish, shell, convert = bodies.FOR_CLASSES
    classes = [Plain(export), Plain(publish), of_module(shell), of_module(convert)]
    generators = [tool(bodies.in_pieces(body)) for body in bodies.FOR_GENERATORS]
    whose = {
        "session_manager": FileSessionManager("talk-1", "state"),
        "trace_attributes": {"user.id": "ada"},
    }
    results = {
        "strands": run(agent("strands", **whose)),
        "strands-streamed": asyncio.run(streamed(agent("strands-streamed"))),
        "classes": run(agent("classes", tools=classes)),
        "generators": run(agent("generators", tools=generators)),
        "delegates": run(agent("delegates", "Manager", [delegate_work_to_coworker])),
        "around": bodies.around(),
    }
print(json.dumps(results | {"errors": errors}))
