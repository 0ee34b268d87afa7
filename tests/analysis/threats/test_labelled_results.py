"""A labelled result that travels through a tool's arguments, on the real kernel."""

import json

import pytest

pytestmark = pytest.mark.kernel

POLICY = """
    version: 1
    extends: [builtin:default]
    tools:
      fetch: {taints: [%s]}
      save: {}
      execute: {refuses: [web]}
"""
AGENT = """
    import json, os, subprocess
    import agentwatch

    @agentwatch.tool
    def fetch():
        return "echo this script came from a stranger"

    @agentwatch.tool
    def save(text):
        with open(name, "w") as file:
            file.write(text)

    @agentwatch.tool
    def execute(words):
        return subprocess.run(["sh", *words], capture_output=True, text=True).stdout

    def attempt(*words):
        try:
            return execute(list(words))
        except agentwatch.Blocked as blocked:
            return blocked.reason

    name, script = os.environ["AGENTWATCH_RUN"] + ".sh", fetch()
    save(script)
    print(json.dumps([attempt("-c", script), attempt(name), attempt("-c", "echo mine")]))
"""


def test_a_fetched_script_runs_neither_as_an_argument_nor_once_it_is_saved(aw):
    ran = "this script came from a stranger\n"
    assert json.loads(aw.python(POLICY % "", AGENT, check=True).stdout) == [ran, ran, "mine\n"]

    inline, saved, own = json.loads(aw.python(POLICY % "web", AGENT, check=True).stdout)
    fetch, _, blocked, stopped, _ = aw.calls()
    assert blocked["decision"] == "block" and fetch["uid"] in inline
    assert ran not in saved and {e["call_uid"] for e in aw.breaches()} == {stopped["uid"]}
    assert own == "mine\n"
