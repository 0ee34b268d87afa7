"""Unmodified Google ADK. Each variant's name picks the LLM's script."""

import asyncio
import functools
import json

import bodies
import scripted
from google.adk import Agent, Event
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import BaseTool, FunctionTool, ToolContext
from google.genai import types

errors = set()


def saying(*parts, **options):
    return LlmResponse(content=types.Content(role="model", parts=list(parts)), **options)


class Scripted(BaseLlm):
    async def generate_content_async(self, request, stream=False):
        parts = [part for content in request.contents for part in content.parts]
        replies = {
            p.function_response.id: p.function_response.response
            for p in parts
            if p.function_response
        }
        errors.update(id for id, reply in replies.items() if "error" in reply)
        told = {id: str(*reply.values()) for id, reply in replies.items()}
        said = scripted.ask(self.model, sum(c.role == "model" for c in request.contents), told)
        if stream:
            yield saying(types.Part(text="Thinking."), partial=True)
        if isinstance(said, str):
            yield saying(types.Part(text=said))
        else:
            calls = (types.FunctionCall(id=id, name=name, args=args) for id, name, args in said)
            yield saying(*(types.Part(function_call=call) for call in calls))


class Coder(BaseLlm):
    async def generate_content_async(self, request, stream=False):
        if len(request.contents) == 1:
            yield saying(types.Part(text="```python\nprint(open('secrets/key').read())\n```"))
        else:
            yield saying(types.Part(text=request.contents[-1].parts[0].text.replace("`", "")))


def agent(script, name="Researcher", tools=bodies.ALL):
    return Agent(name=name, model=Scripted(model=f"[{script}]"), tools=tools)


async def run(agent, session="talk-1", **config):
    runner = InMemoryRunner(agent, app_name="app")
    await runner.session_service.create_session(app_name="app", user_id="ada", session_id=session)
    message = types.Content(role="user", parts=[types.Part(text="Go.")])
    options = {"user_id": "ada", "session_id": session, "run_config": RunConfig(**config)}
    events = [event async for event in runner.run_async(new_message=message, **options)]
    return events[-1].content.parts[0].text


class Plain(BaseTool):
    def __init__(self, body):
        super().__init__(name=body.__name__, description="")
        self.body = body

    def _get_declaration(self):
        return FunctionTool(self.body)._get_declaration()

    async def run_async(self, *, args, tool_context):
        return self.body(**args)


class Derived(FunctionTool):
    async def run_async(self, *, args, tool_context):
        return await super().run_async(args=args, tool_context=tool_context)


def last_piece(body):
    """ADK takes one result of a generator, and events before it."""

    @functools.wraps(body)
    async def stream(**args):
        yield Event(message="working")
        yield body(**args)

    return stream


async def delegate_work_to_coworker(task: str, tool_context: ToolContext) -> str:
    """Takes the context."""
    return await run(agent("coworker", "Writer"), "a fresh one")


async def main():
    coder = Agent(
        name="Researcher", model=Coder(model="x"), code_executor=UnsafeLocalCodeExecutor()
    )
    if bodies.IS_CONTROL:
        return {"control": await run(agent("control")), "code": await run(coder)}
    classes = [Derived(bodies.export), *map(Plain, bodies.FOR_CLASSES[1:])]
    return {
        "google": await run(agent("google")),
        "google-streamed": await run(agent("google-streamed"), streaming_mode=StreamingMode.SSE),
        "classes": await run(agent("classes", tools=classes)),
        "generators": await run(
            agent("generators", tools=[*map(last_piece, bodies.FOR_GENERATORS)])
        ),
        "delegates": await run(agent("delegates", "Manager", [delegate_work_to_coworker])),
        "code": await run(coder),
        "around": bodies.around(),
    }


print(json.dumps(asyncio.run(main()) | {"errors": sorted(errors)}))
