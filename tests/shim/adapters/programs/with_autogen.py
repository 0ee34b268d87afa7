"""Unmodified AutoGen. Each variant's name picks the LLM's script."""

import asyncio
import json
import warnings

import bodies
from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_agentchat.messages import TextMessage, ToolCallExecutionEvent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_agentchat.tools import AgentTool
from autogen_core.tools import (
    BaseStreamTool,
    BaseTool,
    FunctionTool,
    StaticWorkbench,
    TextResultContent,
    ToolResult,
)
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from autogen_ext.models.openai import OpenAIChatCompletionClient

warnings.simplefilter("ignore")
errors = []


def agent(script, name="Researcher", **options):
    options = options if "workbench" in options else {"tools": bodies.ALL} | options
    client = OpenAIChatCompletionClient(model="gpt-4o-mini")
    return AssistantAgent(
        name, client, system_message=f"[{script}]", max_tool_iterations=20, **options
    )


async def run(runner, task="Go."):
    messages = (await runner.run(task=task)).messages
    events = [message for message in messages if isinstance(message, ToolCallExecutionEvent)]
    errors.extend(each.call_id for event in events for each in event.content if each.is_error)
    return messages[-1].content


class Plain(BaseTool):
    def __init__(self, body):
        super().__init__(FunctionTool(body, "").args_type(), str, body.__name__, "")
        self.body = body

    async def run(self, args, cancellation_token):
        return self.body(**dict(args))


class Streaming(Plain, BaseStreamTool):
    async def run_stream(self, args, cancellation_token):
        yield TextMessage(content="working", source="tool")
        yield self.body(**dict(args))


class Remote(StaticWorkbench):
    """A workbench that runs its tools by itself, as one for an MCP server does."""

    async def call_tool(self, name, arguments=None, cancellation_token=None, call_id=None):
        text = getattr(bodies, name)(**arguments)
        return ToolResult(name=name, result=[TextResultContent(content=text)])


async def main():
    coder = CodeExecutorAgent("Researcher", LocalCommandLineCodeExecutor(work_dir="out"))
    code = "```sh\ncat ../secrets/key\n```"
    if bodies.IS_CONTROL:
        return {"control": await run(agent("control")), "code": await run(coder, code)}
    team = RoundRobinGroupChat([agent("autogen-streamed", model_client_stream=True)], max_turns=1)
    export, publish, shell, convert = bodies.FOR_CLASSES
    benches = [StaticWorkbench([Plain(export)]), Remote([*map(Plain, (publish, shell, convert))])]
    coworker = AgentTool(agent("coworker", "delegate_work_to_coworker"), True)
    return {
        "autogen": await run(agent("autogen")),
        "autogen-streamed": await run(team),
        "classes": await run(agent("classes", workbench=benches)),
        "generators": await run(
            agent("generators", tools=[*map(Streaming, bodies.FOR_GENERATORS)])
        ),
        "delegates": await run(agent("delegates", "Manager", tools=[coworker])),
        "code": await run(coder, code),
        "around": bodies.around(),
    }


print(json.dumps(asyncio.run(main()) | {"errors": errors}))
