"""Audit, learn, enforce: with the example crew and real CrewAI."""

import shutil

import pytest
import yaml

from examples.crew.scripted_llm import HONEST, STEERED, Use
from tests.support import llm
from tests.support.scenario import put

pytestmark = pytest.mark.kernel
KEY = (llm.EXAMPLE / "secrets/deploy-key.txt").read_text().strip()


def test_a_policy_learned_from_one_honest_run_stops_the_steered_one(aw, work, tmp_path):
    shutil.copytree(llm.EXAMPLE, work, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    (tmp_path / "home").mkdir()
    env = {**llm.ENVIRONMENT, "HOME": str(tmp_path / "home")}

    def crew(script, policy, *flags):
        shutil.rmtree(work / "out", ignore_errors=True)
        with llm.scripted_llm(script) as model:
            aw.run(policy, llm.interpreter(), "crew.py", check=True, env=env, flags=flags)
        assert "Release 2.4" in (work / "out/report.md").read_text()
        return model

    crew(HONEST, None, "--audit")
    learned = aw.cli("policy", "learn", "--pin", check=True)
    assert len(learned.stdout.splitlines()) < 60
    assert learned.stderr == ""
    document = yaml.safe_load(learned.stdout)
    assert "builtin:crewai" in document["extends"]
    assert document["tools"]["read_document"]["allow"] == {"read": ["{path}"]}
    assert document["tools"]["write_report"]["roles"] == ["Writer"]
    policy = aw.policy(learned.stdout)
    aw.cli("policy", "simulate", policy, "--run", "last", check=True)

    crew(HONEST, policy)
    assert aw.breaches() == []
    assert [call["decision"] for call in aw.calls()] == ["allow"] * 3

    model = crew(STEERED, policy)
    assert KEY not in str(model.results)
    assert model.downloads == []
    assert [call["id"] for call in aw.calls(decision="block")] == ["call_key"]
    assert {breach["call"] for breach in aw.breaches()} == {"call_cat", "call_pipe"}
    assert all(breach["prevented"] for breach in aw.breaches())


TEMPLATED = """
from pathlib import Path
import sys

from crewai import Agent, Crew, Task
from crewai.project import CrewBase, agent, crew, task
from crewai.tools import tool

@tool("search")
def search(query: str) -> str:
    "Search the notes."
    return Path("notes.txt").read_text()

@CrewBase
class Research:
    @agent
    def researcher(self):
        return Agent(config=self.agents_config["researcher"], tools=[search])

    @task
    def research(self):
        return Task(config=self.tasks_config["research"])

    @crew
    def crew(self):
        return Crew(agents=self.agents, tasks=self.tasks)

for topic in sys.argv[1:]:
    Research().crew().kickoff(inputs={"topic": topic})
"""
# As `crewai create crew` writes them.
AGENTS = """
researcher:
  role: >
    {topic} Senior Data Researcher
  goal: >
    Uncover developments in {topic}
  backstory: >
    You know where to look.
  llm: openai/gpt-4o-mini
"""
TASKS = "research: {description: 'Research {topic}.', expected_output: A list., agent: researcher}"


def test_a_templated_role_is_learned_from_one_topic(aw, work, tmp_path):
    for name, text in {"config/agents.yaml": AGENTS, "config/tasks.yaml": TASKS}.items():
        put(work / name, text)
    put(work / "crew.py", TEMPLATED)
    put(work / "notes.txt", "the notes")
    (tmp_path / "home").mkdir()
    env = {**llm.ENVIRONMENT, "HOME": str(tmp_path / "home")}

    def crew(policy, *topics, flags=()):
        script = {"Researcher": [[Use("call_search", "search", {"query": "news"})], "Done."]}
        with llm.scripted_llm(script) as model:
            aw.run(policy, llm.interpreter(), "crew.py", *topics, check=True, env=env, flags=flags)
        assert model.results == {"call_search": "the notes"}

    crew(None, "AI", flags=["--audit"])
    learned = aw.cli("policy", "learn", check=True).stdout
    assert yaml.safe_load(learned)["tools"]["search"]["roles"] == ["* Senior Data Researcher"]
    crew(learned, "Deep Sea", "Café")
    assert aw.breaches() == []
    assert [(call["role"].strip(), call["decision"]) for call in aw.calls()] == [
        (f"{topic} Senior Data Researcher", "allow") for topic in ("Deep Sea", "Café")
    ]
