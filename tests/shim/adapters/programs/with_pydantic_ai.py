"""Unmodified Pydantic AI. Each variant's name picks the LLM's script."""

import asyncio
import json

import bodies
from pydantic import BaseModel
from pydantic_ai import AbstractToolset, Agent, FunctionToolset, RunContext

errors = []


def agent(script, name="Researcher", **options):
    options.setdefault("tools", bodies.ALL)
    return Agent("openai-chat:gpt-4o-mini", name=name, instructions=f"[{script}]", **options)


def answer(result, output):
    parts = (part for message in result.all_messages() for part in message.parts)
    errors.extend(p.tool_call_id for p in parts if getattr(p, "outcome", None) == "failed")
    return output


def run(script, **options):
    result = agent(script, **options).run_sync("Go.", conversation_id="talk-1", user_id="ada")
    return answer(result, result.output)


async def streamed():
    async with agent("pydantic-streamed").run_stream("Go.") as result:
        return answer(result, await result.get_output())


class Remote(AbstractToolset):
    """A toolset that runs its tools by itself, as one for an MCP server does."""

    id = None
    inner = FunctionToolset(bodies.FOR_CLASSES)

    async def get_tools(self, ctx):
        tools = await self.inner.get_tools(ctx)
        for tool in tools.values():
            tool.toolset = self
        return tools

    async def call_tool(self, name, tool_args, ctx, tool):
        return getattr(bodies, name)(**tool_args)


class Range(BaseModel):
    ref: str
    days: int = 365


def export(ctx: RunContext, wanted: Range) -> str:
    """Its one parameter is an object."""
    return bodies.export(wanted.ref, wanted.days)


async def work_to_coworker(ctx: RunContext, task: str) -> str:
    """Takes the context, and has its name from a prefix."""
    return (await agent("coworker", "Writer").run(task, usage=ctx.usage)).output


if bodies.IS_CONTROL:
    results = {"control": run("control")}
else:
    delegation = FunctionToolset([work_to_coworker]).prefixed("delegate")
    results = {
        "pydantic": run("pydantic"),
        "pydantic-streamed": asyncio.get_event_loop().run_until_complete(streamed()),
        "classes": run("classes", tools=[], toolsets=[Remote()]),
        "delegates": run("delegates", name="Manager", tools=[], toolsets=[delegation]),
        "conversation": run("conversation", tools=[export]),
        "around": bodies.around(),
    }
print(json.dumps(results | {"errors": errors}))
