"""The message to the model takes its words from the table of outcomes."""

from types import SimpleNamespace

from agentwatch.daemon.calls import notices


def test_the_model_is_told_what_became_of_each_breach():
    breaches = [
        {"op": "read", "target": "/key", "rule": "p.yaml:3", "outcome": "denied"},
        {"op": "exec", "target": "/bin/curl", "rule": "p.yaml:4", "outcome": "killed"},
    ]
    call = SimpleNamespace(no=7, id="call_1", tool="shell", breaches=breaches)
    assert notices.for_the_model(call, audit=False) == (
        "agentwatch: call call_1 of shell breached policy:"
        " read of /key was refused (rule p.yaml:3);"
        " exec of /bin/curl got its process killed (rule p.yaml:4)."
        " Trying again will not help; go on without it."
        " If it is needed, the user can run `agentwatch policy allow inc-7` to see what would"
        " permit it."
    )
    assert notices.for_the_model(call, audit=True) is None


def test_no_change_of_policy_is_held_out_for_the_guard():
    breach = {"op": "tamper", "target": "bpf", "rule": "agentwatch:guard", "outcome": "denied"}
    call = SimpleNamespace(no=7, id="call_1", tool="shell", breaches=[breach])
    assert notices.for_the_model(call, audit=False).endswith("go on without it.")
