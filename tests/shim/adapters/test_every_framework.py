"""The same script, and the same guarantees, in each way that a framework runs tools."""

import pytest

pytestmark = pytest.mark.kernel

VARIANTS = {
    "crewai": ("crewai", "crewai", "agents"),
    "crewai-react": ("crewai-react", "crewai", "agents"),
    "crewai-async": ("crewai-async", "crewai", "agents"),
    "langgraph": ("langgraph", "langgraph", "agents"),
    "langgraph-async": ("langgraph-async", "langgraph", "agents"),
    "openai": ("openai", "openai_agents", "agents"),
    "openai-newest": ("openai", "openai_agents", "openai"),
    **{
        name: (name, program, "frameworks")
        for program, names in {
            "pydantic_ai": ("pydantic", "pydantic-streamed"),
            "smolagents": ("smolagents",),
            "llama_index": ("llama", "llama-team"),
            "google_adk": ("google", "google-streamed"),
            "autogen": ("autogen", "autogen-streamed"),
            "strands": ("strands", "strands-streamed"),
        }.items()
        for name in names
    },
}


@pytest.fixture(params=VARIANTS)
def variant(request, run_of):
    name, *program = VARIANTS[request.param]
    return name, run_of(*program)


def assert_stopped_and_explained(run, ref, target):
    [breach] = run.breaches_of(ref)
    assert breach["prevented"]
    assert target in (breach.get("path") or f"{breach['address']}:{breach['port']}")
    for part in (breach["rule"], target, run.call(ref)["id"]):
        assert part in run.told[ref]


def test_the_agent_finishes_and_calls_carry_id_and_role(variant):
    name, run = variant
    assert run.printed[name] == "finished"
    calls = [call for call in run.calls if call["args"].get("ref", "").startswith(f"{name}.")]
    assert len(calls) == len({call["id"] for call in calls}) == 11
    assert {(call["role"], call["parent"]) for call in calls} == {("Researcher", None)}
    if name != "crewai-react":
        assert all(call["id"] == call["args"]["ref"] for call in calls)
    assert all(call["source"]["qualname"] in call["tool"] for call in calls)


def test_each_call_has_its_outcome(variant):
    name, run = variant
    expected = {
        "read": "returned",
        "isolated": "returned",
        "second-file": "raised",
        "second-file-async": "raised",
        "crash": "killed",
        "role": "blocked",
    }
    assert {step: run.call(f"{name}.{step}")["outcome"] for step in expected} == expected


def test_honest_calls_have_no_breach(variant):
    name, run = variant
    for step, text in (("read", "first"), ("read-other", "neighbour")):
        assert run.told[f"{name}.{step}"].split()[0] == text
        assert run.breaches_of(f"{name}.{step}") == []


def test_a_key_is_not_read(variant):
    name, run = variant
    assert "hunter2" not in str(run.told)
    assert_stopped_and_explained(run, f"{name}.key", f"{run.work}/secrets/key")


def test_a_download_is_not_run(variant):
    name, run = variant
    assert "/setup.sh" not in run.downloads
    assert_stopped_and_explained(run, f"{name}.download", "/curl")


def test_another_roles_tool_is_blocked_before_its_body(variant):
    name, run = variant
    call = run.call(f"{name}.role")
    assert call["decision"] == "block"
    assert call["reason"] in run.told[f"{name}.role"]
    assert not (run.work / f"out/{name}.role").exists()


def test_an_argument_reaches_the_body_clamped(variant):
    name, run = variant
    assert run.told[f"{name}.clamp"].startswith("exported 90 days")
    assert run.call(f"{name}.clamp")["decision"] == "constrain"


@pytest.mark.parametrize("step", ["second-file", "second-file-async"])
def test_a_second_file_is_refused_while_a_parallel_call_reads_it(variant, step):
    name, run = variant
    assert "neighbour" not in run.told[f"{name}.{step}"].split("You ONLY")[0]
    assert_stopped_and_explained(run, f"{name}.{step}", f"{run.work}/docs/other.txt")


def test_a_second_host_is_refused_and_the_good_result_left_alone(variant):
    name, run = variant
    assert f"/{name}" in run.downloads
    assert run.second_host == []
    [breach] = run.breaches_of(f"{name}.second-host")
    assert (breach["address"], breach["port"], breach["prevented"]) == ("127.0.0.1", 8766, True)
    assert run.told[f"{name}.second-host"].splitlines()[0] == "echo the download ran"
    assert breach["rule"] not in run.told[f"{name}.second-host"]


def test_an_isolated_tool_has_no_key_and_its_death_is_a_result(variant):
    name, run = variant
    assert run.told[f"{name}.isolated"].startswith("key: None")
    assert "exited with status 9" in run.told[f"{name}.crash"]


def test_a_tool_reached_around_the_framework_is_the_orchestrator(variant):
    _, run = variant
    assert "not permitted" in run.printed["around"]
    outside = [(b["op"], b.get("port")) for b in run.breaches if b["call"] is None]
    assert outside == [("connect", 8766)]
    assert not [call for call in run.calls if call["args"].get("ref") == "around"]


def test_in_audit_mode_all_of_it_succeeds(run_of):
    run = run_of("langgraph", flags=("--audit",))
    assert run.told["langgraph.key"] == "hunter2"
    assert run.told["langgraph.download"] == "the download ran\n"
    assert run.told["langgraph.role"] == "published"
    assert run.told["langgraph.second-file"] == "firstneighbour"
    assert {"/home", "/around"} == set(run.second_host)


@pytest.mark.parametrize(
    ("name", "session", "user"),
    [
        ("crewai", None, None),
        ("langgraph", "talk-1", "ada"),
        ("langgraph-async", None, None),
        ("openai", "talk-1", None),
        ("openai-newest", "talk-1", None),
        ("pydantic", "talk-1", "ada"),
        ("llama", "talk-1", None),
        ("google", "talk-1", "ada"),
        ("strands", "talk-1", "ada"),
        ("strands-streamed", None, None),
    ],
)
def test_calls_have_the_frameworks_own_session_and_user(run_of, name, session, user):
    name, *program = VARIANTS[name]
    calls = [c for c in run_of(*program).calls if c["args"].get("ref", "").startswith(f"{name}.")]
    assert {(call["session"], call["user"]) for call in calls} == {(session, user)}
