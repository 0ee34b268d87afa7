"""Unmodified CrewAI. Each variant's name picks the LLM's script."""

import asyncio
import json

import bodies
from crewai import LLM, Agent, Crew, Task
from crewai.flow import Flow, listen
from crewai.tools import BaseTool, tool

tools = {body.__name__: tool(body) for body in bodies.ALL}


class Export(BaseTool):
    name: str = "Export"
    description: str = "A tool that is a class."

    def _run(self, ref: str, days: int = 365) -> str:
        return bodies.export(ref, days)

    async def _arun(self, ref: str, days: int = 365) -> str:
        return bodies.export(ref, days)


class OwnRun(Export):
    def run(self, ref: str, days: int = 365) -> str:
        return "own " + super().run(ref=ref, days=days)


def agent(script: str, role: str = "Researcher", react: bool = False, **options) -> Agent:
    llm = LLM(model="openai/gpt-4o-mini")
    if react:
        object.__setattr__(llm, "supports_function_calling", lambda: False)
    options.setdefault("tools", list(tools.values()))
    return Agent(role=role, goal="Work", backstory=f"[{script}]", llm=llm, **options)


def crew(*agents: Agent, tasks: int = 1, **options) -> Crew:
    work = [Task(description="Work.", expected_output="A word.", agent=a) for a in agents[:tasks]]
    return Crew(agents=list(agents), tasks=work, **options)


class Chat(Flow):
    conversational = True

    def route_turn(self, context):
        return "work"

    @listen("work")
    def answer(self):
        return str(crew(agent("conversation")).kickoff())


results = {
    "crewai": crew(agent("crewai")).kickoff(),
    "crewai-react": crew(agent("crewai-react", react=True)).kickoff(),
    "crewai-async": asyncio.run(crew(agent("crewai-async")).akickoff()),
    "delegation": crew(
        agent("manager", "Manager", tools=[], allow_delegation=True), agent("coworker", "Writer")
    ).kickoff(),
    "cache": crew(agent("fills", "Writer"), agent("reuses"), tasks=2, cache=True).kickoff(),
    "conversation": Chat().handle_turn("Hello.", session_id="talk-1"),
    "run": Export().run(ref="run", days=500),
    "positional": Export().run("positional", 500),
    "default": Export().run("default"),
    "arun": asyncio.run(Export().arun(ref="arun", days=500)),
    "invoke": tools["export"].to_structured_tool().invoke({"ref": "invoke", "days": 500}),
    "ainvoke": asyncio.run(Export().to_structured_tool().ainvoke({"ref": "ainvoke"})),
    "override": OwnRun().run(ref="override", days=500),
    "blocked": bodies.outcome(lambda: tools["publish"].run(ref="blocked")),
    "around": bodies.outcome(lambda: tools["fetch"].func("around", "http://127.0.0.1:8766/around")),
}
print(json.dumps({name: str(result) for name, result in results.items()}))
