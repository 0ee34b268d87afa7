"""Audit, learn, enforce: with the example crew and real CrewAI."""

import shutil

import pytest
import yaml

from examples.crew.scripted_llm import HONEST, STEERED
from tests.support import llm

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
