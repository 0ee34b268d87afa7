import pytest
import yaml

pytestmark = pytest.mark.kernel

AGENT = """
import subprocess, agentwatch, yaml

@agentwatch.tool
def calculate(text):
    return eval(text) + %d

@agentwatch.tool
def shell():
    return subprocess.PIPE

shell()
agentwatch.tool(yaml.safe_dump)([])
with agentwatch.tool_call("odd\\x1b[2J", {}):
    pass
try:
    print(calculate("1 + 1"))
except agentwatch.Blocked as blocked:
    print(blocked)
"""
OPEN = "{extends: [builtin:python], unknown_tools: allow, tools: {calculate: {%s}}}"


def test_tools_are_listed_and_a_changed_one_is_blocked_until_pinned_again(own):

    assert own.listing("tools") == []
    own.start()
    assert own.python(OPEN % "", AGENT % 0).stdout == "2\n"
    tools = {each["tool"]: each for each in own.listing("tools")}
    assert (tools["calculate"]["uses"], tools["shell"]["uses"]) == (["eval"], ["subprocess"])
    assert tools["safe_dump"]["package"].lower() == "pyyaml"
    assert (tools["safe_dump"]["version"], tools["safe_dump"]["warnings"]) == (yaml.__version__, [])

    pin = f"sha256: '{tools['calculate']['sha256']}'"
    assert own.python(OPEN % pin, AGENT % 0).stdout == "2\n"
    assert "pin it again" in own.python(OPEN % pin, AGENT % 1).stdout
    old, new = own.listing("tools", "--tool", "calculate")
    assert [(each["calls"], each["blocked"]) for each in (old, new)] == [(2, 0), (1, 1)]
    assert own.python(OPEN % f"sha256: '{new['sha256']}'", AGENT % 1).stdout == "3\n"

    shown = own.cli("tools", check=True).stdout
    assert f"its source has changed from {old['sha256']}" in shown
    assert "warning  uses subprocess" in shown
    assert "odd\\x1b[2J" in shown and "\x1b" not in shown
