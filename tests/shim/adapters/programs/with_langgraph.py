"""Unmodified LangChain and LangGraph. Each variant's name picks the LLM's script."""

import asyncio
import json
from typing import Annotated

import bodies
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, Tool, tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

tools = {body.__name__: tool(body) for body in bodies.ALL}
tools["summarise_async"] = StructuredTool.from_function(
    bodies.summarise, bodies.summarise_async, name="summarise_async"
)
llm = ChatOpenAI(model="gpt-4o-mini").bind_tools(list(tools.values()))

graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [llm.invoke(state["messages"])]})
graph.add_node("tools", ToolNode(list(tools.values())))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
agent = graph.compile()
team = StateGraph(MessagesState).add_node("Researcher", agent).add_edge(START, "Researcher")


class Export(BaseTool):
    name: str = "export"
    description: str = "A tool that is a class."

    def _run(self, ref: str, days: int = 365, run_manager=None) -> str:
        return bodies.export(ref, days)


@tool("export")
def injected(ref: str, days: int, user: Annotated[str, InjectedToolArg], cfg: RunnableConfig):
    """A tool with arguments that do not come from the model."""
    return f"{bodies.export(ref, days)} for {user} in {cfg['metadata']['place']}"


stated = {"metadata": {"agentwatch_role": "Researcher", "place": "Oslo"}}
stated["configurable"] = {"thread_id": "talk-1", "user_id": "ada"}
states = {
    "langgraph": agent.invoke({"messages": ["[langgraph]"]}, stated),
    "langgraph-async": asyncio.run(team.compile().ainvoke({"messages": ["[langgraph-async]"]})),
}
results = {name: state["messages"][-1].content for name, state in states.items()} | {
    "run": Export().invoke({"ref": "run", "days": 500}),
    "arun": asyncio.run(Export().ainvoke({"ref": "arun", "days": 500})),
    "default": tools["export"].invoke("default"),
    "simple": Tool("export", bodies.export, "A tool of one string.").invoke("simple"),
    "injected": injected.invoke({"ref": "injected", "days": 500, "user": "ann"}, stated),
    "blocked": bodies.outcome(lambda: tools["publish"].invoke({"ref": "blocked"})),
    "around": bodies.outcome(lambda: tools["fetch"].func("around", "http://127.0.0.1:8766/around")),
}
print(json.dumps(results))
