"""A framework whose internals are not as its adapter expects."""

import json

import pytest

from tests.support import llm

pytestmark = pytest.mark.kernel

OPEN = """
version: 1
extends: [builtin:python]
unknown_tools: allow
everywhere: {allow: {read: [.]}}
"""
WITH_RULES = OPEN + "tools: {refund: {roles: [Clerk]}}\n"

# For each import, the text of its package and what its adapter says.
STRANGERS = {
    "crewai": ("__version__ = '9.0'", "CrewAI 9.0: it has no crewai."),
    "langchain_core.tools": ("", "it has no langchain_core.tools.base"),
    "agents": ("set_default_openai_key = None", "Agents SDK of unknown version: it has no agents."),
    "pydantic_ai": ("", "Pydantic AI of unknown version: it has no pydantic_ai."),
    "smolagents": ("", "smolagents of unknown version: it has no smolagents."),
    "llama_index.core": ("", "LlamaIndex of unknown version: it has no llama_index.core."),
    "google.adk": ("__version__ = '9.0'", "Google ADK 9.0: it has no google.adk."),
    "autogen_core": ("", "AutoGen of unknown version: it has no autogen_core."),
    "autogen": ("__version__ = '0.2'; ConversableAgent = None", "AutoGen 0.2: the package"),
    "strands": ("Agent = None", "Strands Agents of unknown version: it has no strands."),
}
IMPORT_EACH = """
    import importlib, json, sys

    def outcome(name):
        try:
            importlib.import_module(name)
        except ImportError:
            return "taken for missing"
        except Exception as error:
            return str(error)
        return "imported"

    # The second import is of a part that the first one has loaded.
    print(json.dumps({name: [outcome(name), outcome(name + ".tool")] for name in sys.argv[1:]}))
"""


@pytest.fixture
def strangers(work):
    for name, (text, _) in STRANGERS.items():
        folder = work / name.replace(".", "/")
        folder.mkdir(parents=True)
        (folder / "__init__.py").write_text(f"from . import tool\n{text}")
        for empty in ("tool.py", "tools.py", *["../__init__.py"] * ("." in name)):
            (folder / empty).touch()


def test_under_rules_for_tools_no_import_succeeds(aw, strangers):
    done = aw.python(WITH_RULES, IMPORT_EACH, *STRANGERS, check=True)
    for name, outcomes in json.loads(done.stdout).items():
        for told in (*outcomes, done.stderr):
            assert STRANGERS[name][1] in told and "has rules for tools, such as that at" in told


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        (OPEN.replace("unknown_tools: allow", ""), "`unknown_tools: block`"),
        (OPEN + "every_tool: {isolate: process}", "`isolate: process`"),
        (OPEN + "every_tool: {drop_env: [KEY]}", "`drop_env`"),
        (OPEN.replace("python]", "python, builtin:no-payments]"), "that at builtin:no-payments"),
    ],
    ids=["unknown_tools", "isolate", "drop_env", "built-in"],
)
def test_what_counts_as_a_rule_for_tools(aw, strangers, policy, rule):
    done = aw.python(policy, "import smolagents\nprint('started')")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"such as {rule}" in done.stderr


@pytest.mark.parametrize(
    ("policy", "flags"), [(None, ()), (WITH_RULES, ("--audit",))], ids=["default", "audit"]
)
def test_otherwise_it_runs_with_a_warning(aw, strangers, policy, flags):
    done = aw.python(policy, IMPORT_EACH, *STRANGERS, flags=flags, check=True)
    assert json.loads(done.stdout) == {name: ["imported"] * 2 for name in STRANGERS}
    assert all(done.stderr.count(said) >= 1 for _, said in STRANGERS.values())
    assert "warning: some tools may have run with no calls: cannot watch" in done.stderr


def test_a_reload_cannot_bring_in_rules_that_would_not_apply(aw, strangers):
    agent = aw.spawn_python(OPEN, "import smolagents\nprint('started', flush=True)\ninput()")
    assert agent.stdout.readline() == "started\n"
    run = aw.runs()[-1]["id"]
    refused = aw.cli("policy", "reload", run, aw.policy(WITH_RULES))
    assert refused.returncode == 1
    assert "cannot watch the tools of smolagents" in refused.stdout + refused.stderr
    aw.cli("policy", "reload", run, aw.policy(OPEN + "description: other"), check=True)
    agent.communicate("\n")


@pytest.mark.framework
def test_an_adapter_that_fails_half_way_leaves_the_framework_as_it_was(aw, work):
    """The last seam that the adapter looks for is taken out of the real package."""
    source = """
        import sys

        def rename(frame, event, _value):
            if event == "return" and frame.f_globals.get("__name__") == "smolagents.agents":
                if frame.f_code.co_name == "<module>" and "CodeAgent" in frame.f_globals:
                    del frame.f_globals["CodeAgent"]._step_stream
                    sys.setprofile(None)

        sys.setprofile(rename)
        import smolagents

        class Refund(smolagents.Tool):
            name, description, inputs, output_type = "refund", "", {}, "string"

            def forward(self):
                return "refunded"

        print(Refund()(), hasattr(smolagents.Tool.__call__, "__wrapped__"))
    """
    command = [llm.interpreter("frameworks"), aw.script(source)[1]]
    done = aw.run(None, *command, env=llm.ENVIRONMENT, check=True)
    assert done.stdout == "refunded False\n"
    assert "smolagents 1.26.0: smolagents.agents.MultiStepAgent._step_stream does" in done.stderr
    assert aw.calls() == []
