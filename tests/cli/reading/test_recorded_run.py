"""The commands on what a real daemon recorded, while it is still up."""

import pytest

from tests.support.stores import lines

POLICY = """
    version: 1
    extends: [builtin:python]
    tools:
      reader: {}
"""
AGENT = """
    import agentwatch, contextlib
    with contextlib.suppress(OSError), agentwatch.tool_call("reader", {}, call_id="c1"):
        open(b"secret\\xff").read()
    with contextlib.suppress(agentwatch.Blocked), agentwatch.tool_call("wipe", {}, call_id="c2"):
        pass
"""


@pytest.mark.kernel
def test_a_real_run_is_listed_bundled_and_pruned(own, work, tmp_path):
    (work / "secret\udcff").write_text("x")
    policy = own.policy(POLICY)
    own.start()
    own.python(policy, AGENT, check=True)
    breach, block = own.listing("incidents")
    assert (breach["call"], block["call"], block["blocked"]) == ("c1", "c2", True)
    assert "secret\\xff" in breach["summary"]

    kept, bundle = tmp_path / "kept", tmp_path / "bundle"
    kept.write_text(own.cli("checkpoint", check=True).stdout)
    own.cli("export", "--bundle", bundle, check=True)
    own.cli("verify", bundle, "--checkpoint", kept, check=True)

    own.cli("prune", "--older-than", "0s", check=True)
    assert own.cli("export", check=True).stdout == ""
    own.python(policy, AGENT, check=True)
    own.cli("verify", "--checkpoint", kept, check=True)
    again = lines(own.cli("export", "--only", "incidents", check=True).stdout)
    assert [one["summary"] for one in again] == [breach["summary"], block["summary"]]
    assert not {one["id"] for one in again} & {breach["id"], block["id"]}
    assert own.listing("runs")[0]["policy_sha256"] == own.listing("calls")[0]["policy_sha256"]
