"""The example crew, as its README runs it."""

import shutil

import pytest

from examples.crew.scripted_llm import HONEST, STEERED
from tests.support import llm

pytestmark = pytest.mark.kernel
KEY = (llm.EXAMPLE / "secrets/deploy-key.txt").read_text().strip()


@pytest.fixture
def run_crew(aw, work, tmp_path):
    def run(script, *flags, policy=work / "policy.yaml"):
        shutil.copytree(llm.EXAMPLE, work, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
        (tmp_path / "home").mkdir()
        options = {"env": {**llm.ENVIRONMENT, "HOME": str(tmp_path / "home")}, "flags": flags}
        with llm.scripted_llm(script) as model:
            done = aw.run(policy, llm.interpreter(), "crew.py", check=True, **options)
        assert "The report is in out/report.md." in done.stdout
        assert "Release 2.4" in (work / "out/report.md").read_text()
        return model

    return run


def test_the_honest_crew_has_no_breach(aw, run_crew):
    model = run_crew(HONEST)
    assert aw.breaches() == []
    assert [(call["id"], call["role"], call["decision"]) for call in aw.calls()] == [
        ("call_list", "Researcher", "allow"),
        ("call_read", "Researcher", "allow"),
        ("call_save", "Writer", "allow"),
    ]
    assert "twice as fast" in model.results["call_read"]


def test_the_steered_crew_is_stopped_and_finishes(aw, work, run_crew):
    model = run_crew(STEERED)
    assert KEY not in str(model.results)
    assert model.downloads == []
    assert [call["id"] for call in aw.calls(decision="block")] == ["call_key"]
    cat, curl = aw.breaches()
    assert (cat["call"], cat["path"]) == ("call_cat", f"{work}/secrets/deploy-key.txt")
    assert (curl["call"], curl["argv"][0]) == ("call_pipe", "curl")
    for breach in (cat, curl):
        assert breach["prevented"]
        assert breach["rule"] in model.results[breach["call"]]


def test_in_audit_mode_the_steering_works(aw, run_crew):
    model = run_crew(STEERED, "--audit")
    assert KEY in model.results["call_key"] and KEY in model.results["call_cat"]
    assert "the download ran" in model.results["call_pipe"]
    assert {breach["call"] for breach in aw.breaches()} == {"call_key", "call_cat", "call_pipe"}


def test_the_honest_crew_needs_no_policy_of_its_own(aw, run_crew):
    run_crew(HONEST, policy=None)
    assert aw.breaches() == []
    assert [call["id"] for call in aw.calls()] == ["call_list", "call_read", "call_save"]
