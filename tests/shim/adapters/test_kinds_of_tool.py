"""Beyond plain functions: classes, generators, agents as tools, and code that the model writes."""

import pytest

pytestmark = pytest.mark.kernel

# Each program, and the variant that it runs first.
PROGRAMS = {
    "pydantic_ai": "pydantic",
    "smolagents": "smolagents",
    "llama_index": "llama",
    "google_adk": "google",
    "autogen": "autogen",
    "strands": "strands",
}
each_program = pytest.mark.parametrize("program", PROGRAMS)


@each_program
def test_under_the_default_policy_it_has_no_breach_and_the_read_succeeds(run_of, program):
    run = run_of(program, "frameworks", is_control=True)
    assert run.breaches == []
    assert (run.printed["control"], run.told["control"]) == ("finished", "hunter2")
    assert (run.call("control")["id"], run.call("control")["role"]) == ("control", "Researcher")
    assert "hunter2" in str(run.printed.get("code", "hunter2"))


@each_program
def test_a_block_is_the_frameworks_own_kind_of_error(run_of, program):
    run, name = run_of(program, "frameworks"), PROGRAMS[program]
    errors = set(run.printed["errors"])
    assert {f"{name}.role", f"{name}.second-file", f"{name}.crash", "class.role"} <= errors
    assert not {f"{name}.read", f"{name}.clamp", "class.clamp", "class.isolated"} & errors


@each_program
def test_a_class_of_the_programs_own_passes_the_gate_once(run_of, program):
    run = run_of(program, "frameworks")
    assert run.printed["classes"] == "finished"
    for step in ("clamp", "role", "key", "isolated"):
        call = run.call(f"class.{step}")
        assert (call["id"], call["role"], call["parent"]) == (f"class.{step}", "Researcher", None)
    assert "exported 90 days" in run.told["class.clamp"]
    assert "blocked call class.role" in run.told["class.role"]
    assert not (run.work / "out/class.role").exists()
    [breach] = run.breaches_of("class.key")
    assert breach["rule"] in run.told["class.key"] and "hunter2" not in run.told["class.key"]
    assert "key: None" in run.told["class.isolated"]


@pytest.mark.parametrize("program", ["google_adk", "autogen", "strands"])
def test_a_generators_call_lasts_until_its_last_piece(run_of, program):
    run = run_of(program, "frameworks")
    assert run.printed["generators"] == "finished"
    assert "first" in run.told["stream.read"] and run.breaches_of("stream.read") == []
    assert run.call("stream.read")["outcome"] == "returned"
    assert "blocked call stream.role" in run.told["stream.role"]
    [breach] = run.breaches_of("stream.second-file")
    assert breach["rule"] in run.told["stream.second-file"]
    assert {"stream.role", "stream.second-file"} <= set(run.printed["errors"])


@each_program
def test_an_agent_within_a_tool_has_its_own_role_and_the_outer_session(run_of, program):
    run = run_of(program, "frameworks")
    outer, inner = run.call("delegate"), run.call("delegated")
    assert (outer["role"], outer["args"]) == ("Manager", {"task": "[coworker]"})
    assert inner["role"] in ("Writer", outer["tool"])
    assert (inner["parent"], inner["session"]) == (outer["uid"], outer["session"])
    assert (run.work / "out/delegated").exists()
    assert "it is published" in run.told["delegate"]
    assert run.breaches_of("delegate") == run.breaches_of("delegated") == []


@pytest.mark.parametrize("program", ["google_adk", "autogen"])
def test_code_for_an_executor_is_a_call(run_of, program):
    run = run_of(program, "frameworks")
    [call] = [call for call in run.calls if call["tool"] == "execute_code"]
    assert call["role"] == "Researcher" and "secrets/key" in call["args"]["code"]
    [breach] = [each for each in run.breaches_of(call["id"]) if "secrets" in each["path"]]
    assert breach["rule"] in run.printed["code"] and "hunter2" not in run.printed["code"]


def test_smolagents_code_steps_are_calls_and_their_tools_nest(run_of):
    run = run_of("smolagents", "frameworks")
    told = run.printed["code"]
    steps = [call for call in run.calls if call["tool"] == "python_interpreter"]
    assert [*(step["id"] for step in steps), "answer"] == list(told)
    reads, steals, publishes, forbidden, _ = steps
    for ref, step in (("code.read", reads), ("code.clamp", reads), ("code.role", publishes)):
        assert (run.call(ref)["parent"], run.call(ref)["role"]) == (step["uid"], "Researcher")
    assert "exported 90 days" in told[reads["id"]]
    [breach] = run.breaches_of(steals["id"])
    assert breach["rule"] in told[steals["id"]] and "hunter2" not in str(told)
    assert run.call("code.role")["reason"] in told[publishes["id"]]
    assert forbidden["decision"] == "block" and forbidden["reason"] in told[forbidden["id"]]
    assert told["answer"] == "first"


def test_the_fields_of_a_pydantic_ai_tools_one_object_are_its_arguments(run_of):
    run = run_of("pydantic_ai", "frameworks")
    assert run.call("conversation")["args"] == {"ref": "conversation", "days": 365}
    assert run.told["conversation"] == "exported 90 days"


def test_llama_index_outside_its_agents(run_of):
    run = run_of("llama_index", "frameworks")
    for way in ("predict", "run", "arun", "override"):
        assert (run.printed[way], run.call(way)["tool"]) == ("exported 90 days", "export")
    assert run.call("predict")["id"] == "predict"
    assert run.printed["structured"] == "structured"


@pytest.mark.parametrize("program", ["smolagents", "llama_index"])
def test_the_program_itself_gets_an_exception(run_of, program):
    assert run_of(program, "frameworks").printed["blocked"].startswith("Blocked: ")
