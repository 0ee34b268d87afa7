"""Unmodified LlamaIndex. Each variant's name picks the LLM's script."""

import asyncio
import json

import bodies
import scripted
from llama_index.core import PromptTemplate
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ToolCallResult
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.tools import AsyncBaseTool, BaseTool, FunctionTool, ToolOutput
from llama_index.core.workflow import Context
from pydantic import BaseModel

errors = []


def calling(calls):
    blocks = [ToolCallBlock(tool_call_id=id, tool_name=n, tool_kwargs=a) for id, n, a in calls]
    return ChatMessage(role="assistant", blocks=blocks)


def llm(script):
    def reply(messages, **_options):
        told = {
            m.additional_kwargs["tool_call_id"]: m.content for m in messages if m.role == "tool"
        }
        said = scripted.ask(f"[{script}]", sum(m.role == "assistant" for m in messages), told)
        return ChatMessage(said, role="assistant") if isinstance(said, str) else calling(said)

    return MockFunctionCallingLLM(response_generator=reply)


def agent(script, name="Researcher", tools=bodies.ALL, **options):
    return FunctionAgent(name=name, tools=tools, llm=llm(script), **options)


async def run(workflow):
    memory = ChatMemoryBuffer.from_defaults(chat_store_key="talk-1", tokenizer_fn=str.split)
    handler = workflow.run("Go.", memory=memory)
    async for event in handler.stream_events():
        if isinstance(event, ToolCallResult) and event.tool_output.is_error:
            errors.append(event.tool_id)
    return str(await handler)


class Plain(BaseTool):
    def __init__(self, body):
        self.body = body

    @property
    def metadata(self):
        return FunctionTool.from_defaults(self.body).metadata

    def __call__(self, **args):
        return ToolOutput(self.metadata.name, self.body(**args), raw_input=args)


class Either(Plain, AsyncBaseTool):
    __call__ = AsyncBaseTool.__call__

    def call(self, **args):
        return Plain.__call__(self, **args)

    async def acall(self, **args):
        return self.call(**args)


async def delegate_work_to_coworker(ctx: Context, task: str) -> str:
    """Takes the context."""
    return await run(agent("coworker", "Writer"))


class Answer(BaseModel):
    """What `structured_predict` makes a tool of."""

    text: str


async def main():
    if bodies.IS_CONTROL:
        return {"control": await run(agent("control"))}
    answering = MockFunctionCallingLLM(
        response_generator=lambda *_, **__: calling([("answer", "Answer", {"text": "structured"})])
    )
    tools = {body.__name__: FunctionTool.from_defaults(body) for body in bodies.ALL}
    exporting = MockFunctionCallingLLM(
        response_generator=lambda *_, **__: calling([("predict", "export", {"ref": "predict"})])
    )
    return {
        "llama": await run(agent("llama", streaming=False)),
        "llama-team": await run(AgentWorkflow([agent("llama-team")])),
        "classes": await run(agent("classes", tools=[*map(Either, bodies.FOR_CLASSES)])),
        "delegates": await run(agent("delegates", "Manager", [delegate_work_to_coworker])),
        "structured": answering.structured_predict(Answer, PromptTemplate("Go.")).text,
        "predict": str(exporting.predict_and_call([tools["export"]], "Go.")),
        "run": str(tools["export"]("run", 500)),
        "arun": str(await tools["export"].acall("arun", days=500)),
        "override": str(Plain(bodies.export)(ref="override", days=500)),
        "blocked": bodies.outcome(lambda: tools["publish"]("blocked")),
        "around": bodies.around(),
    }


print(json.dumps(asyncio.run(main()) | {"errors": errors}))
