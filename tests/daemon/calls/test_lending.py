import json

import pytest

pytestmark = pytest.mark.kernel

POLICY = """
    version: 1
    extends: [builtin:python]
    tools:
      plain: {}
      pay: {approval: true}
"""
AGENT = """
    import json, os
    from agentwatch.core.client import Client

    def lend(uid, server=0):
        answer = Client().request({"op": "lend", "uid": uid, "server": server})
        print(json.dumps(answer), flush=True)

    client = Client()
    granted, waiting = (client.begin(tool, None, None, {})["uid"] for tool in ("plain", "pay"))
    lend(granted)
    lend(granted, "me")
    lend(waiting)
    if os.fork() == 0:
        lend(granted)
        os._exit(0)
    os.wait()
    client.end(granted, "returned")
    lend(granted)
"""


def test_only_its_opener_can_lend_a_call_and_only_while_it_has_its_grant(aw):
    fine, odd, *refused = map(json.loads, aw.python(POLICY, AGENT, check=True).stdout.splitlines())
    assert fine == {"breaches": []} and "process id" in odd["error"]
    assert [answer["error"] for answer in refused] == ["this process has no such call open"] * 3
