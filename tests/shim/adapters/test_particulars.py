"""What only one framework has."""

import pytest

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(
    ("program", "package"), [("crewai", "crewai"), ("openai_agents", "openai-agents")]
)
def test_delegation_nests_with_the_coworkers_own_grant(run_of, program, package):
    run = run_of(program)
    outer, inner = run.call("delegate"), run.call("delegated")
    assert (outer["role"], inner["role"], inner["parent"]) == ("Manager", "Writer", outer["uid"])
    assert (run.work / "out/delegated").exists()
    assert run.told["delegate"] == "it is published"
    assert run.breaches_of("delegate") == run.breaches_of("delegated") == []
    assert outer["source"]["package"] == package


def test_the_crewai_cache_gives_no_role_anothers_result(run_of):
    run = run_of("crewai")
    assert run.told["fills"] == "published"
    assert "agentwatch blocked call reuses" in run.told["reuses"]


@pytest.mark.parametrize(
    ("program", "ways"),
    [
        ("crewai", ["run", "positional", "default", "arun", "invoke", "ainvoke", "override"]),
        ("langgraph", ["run", "arun", "default", "simple", "injected"]),
    ],
)
def test_direct_calls_pass_the_gate_once(run_of, program, ways):
    run = run_of(program)
    for way in ways:
        assert "exported 90 days" in run.printed[way]
        assert (run.call(way)["tool"], set(run.call(way)["args"])) == ("export", {"ref", "days"})
    assert run.printed["blocked"].startswith("Blocked: ")
    assert not (run.work / "out/blocked").exists()


def test_langchain_still_injects_arguments(run_of):
    assert run_of("langgraph").printed["injected"].endswith("for ann in Oslo")


@pytest.mark.parametrize("environment", ["agents", "openai"])
def test_openai_shell_patch_custom_and_computer_tools(run_of, environment):
    run = run_of("openai_agents", environment)
    assert run.printed["native"] == "done"
    assert "first" in run.printed["native-shell"] and "first" in run.printed["native-computer"]
    assert run.call("native-computer")["args"] == {"actions": [{"type": "screenshot"}]}
    for ref in ("native-shell", "native-local"):
        [breach] = run.breaches_of(ref)
        assert breach["rule"] in run.printed[ref] and "hunter2" not in run.printed[ref]
    for ref in ("native-custom", "native-stray-patch"):
        assert run.call(ref)["decision"] == "block"
        assert f"blocked call {ref}" in run.printed[ref]
    assert [path.name for path in run.work.glob("*/patched")] == ["patched"]
    assert (run.work / "out/patched").exists()
    assert not (run.work / "out/native-custom").exists()


@pytest.mark.parametrize(
    ("program", "session"), [("crewai", "talk-1"), ("openai_agents", "group-1")]
)
def test_a_conversational_flow_and_a_streamed_runs_group_are_sessions(run_of, program, session):
    assert run_of(program).call("conversation")["session"] == session
