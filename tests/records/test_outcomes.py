"""One classification of what became of an action or a call, in all of its forms."""

import errno
import itertools
from typing import get_args

import pytest

from agentwatch.records import outcomes, summary
from agentwatch.records.event import Outcome
from agentwatch.records.outcomes import Fate
from tests.support.typed_records import TIME, a_call, a_run, an_event


@pytest.mark.parametrize(
    ("outcome", "prevented", "short", "long", "told"),
    [
        ("denied", True, "denied", "refused", "was refused"),
        ("killed", True, "killed", "killed before it took effect", "got its process killed"),
        (
            "killed",
            False,
            "killed after the effect",
            "NOT PREVENTED: killed afterwards",
            "got its process killed",
        ),
        ("ok", False, "not stopped", "NOT PREVENTED", "went through"),
        ("failed", False, "failed by itself", "failed by itself", "failed by itself"),
    ],
)
def test_the_forms_of_a_breach(outcome, prevented, short, long, told):
    fate = outcomes.breach_fate(outcome, prevented)
    assert (fate.short, fate.long, fate.told) == (short, long, told)
    event = an_event(verdict="breach", outcome=outcome, prevented=prevented, path="/key")
    assert outcomes.fate(event) is fate
    assert summary.of_breaches(event, 1) == f"the orchestrator: read /key ({short})"


def test_no_fate_is_an_alias_of_another():
    assert len(Fate) == len(Fate.__members__)


@pytest.mark.parametrize("outcome", get_args(Outcome))
def test_the_model_is_told_the_same_whether_or_not_it_was_prevented(outcome):
    assert len({outcomes.breach_fate(outcome, known).told for known in (True, False, None)}) == 1


def test_a_breach_reads_as_not_prevented_exactly_if_it_took_effect():
    for outcome, prevented in itertools.product(get_args(Outcome), (True, False)):
        event = an_event(verdict="breach", outcome=outcome, prevented=prevented)
        assert ("NOT PREVENTED" in outcomes.long_result(event)) is event.took_effect


def test_an_error_is_named_unless_agentwatch_caused_it():
    missing = an_event(outcome="failed", errno=errno.ENOENT)
    refused = an_event(verdict="breach", outcome="denied", prevented=True, errno=errno.EACCES)
    events = an_event(), missing, refused
    assert [outcomes.short_result(event) for event in events] == ["ok", "ENOENT", "BREACH"]
    assert [outcomes.long_result(event) for event in events] == ["", "failed ENOENT", "refused"]


@pytest.mark.parametrize(
    ("fields", "short", "long"),
    [
        ({"path": "/w/a", "new_path": "/w/b"}, "/w/a -> /w/b", "./a → ./b"),
        ({"op": "exec", "path": "/dash", "argv": ["sh", "a b"]}, "/dash 'a b'", '/dash (sh) "a b"'),
        ({"address": "::1", "port": 80}, "[::1]:80", "[::1]:80"),
        ({"host": "db", "address": "::1", "port": 80}, "db:80", "db:80 (::1)"),
        ({"op": "resolve", "host": "db"}, "db", "db"),
        ({"op": "exit", "exit_code": 0}, "status 0", "python3 exit 0"),
        ({"op": "exit", "signal": 9}, "signal 9", "python3 SIGKILL"),
        ({"op": "tamper", "syscall": "bpf"}, "bpf", "bpf"),
    ],
)
def test_targets(fields, short, long):
    event = an_event(**fields)
    assert (outcomes.short_target(event), outcomes.long_target(event, "/w")) == (short, long)


@pytest.mark.parametrize(
    ("fields", "mode", "state", "decision"),
    [
        ({}, "enforce", "running", "allowed"),
        ({"ended": TIME, "approver": "bob"}, "enforce", "ok", "allowed, approved by bob"),
        ({"ended": TIME, "outcome": "raised"}, "enforce", "raised", "allowed"),
        ({"decision": "constrain", "outcome": "killed"}, "enforce", "KILLED", "clamped"),
        ({"outcome": "blocked"}, "enforce", "BLOCKED", "allowed"),
        ({"pending": True}, "enforce", "WAITING", "WAITING for approval"),
        ({"decision": "block", "reason": "no\n"}, "enforce", "BLOCKED", "BLOCKED: no\\n"),
        ({"decision": "block"}, "audit", "FLAGGED", "would be blocked, but ran (audit mode)"),
        ({"decision": "log"}, "audit", "logged", "allowed and logged"),
    ],
)
def test_calls(fields, mode, state, decision):
    call, run = a_call(**fields), a_run(mode=mode)
    assert (outcomes.call_state(call, run, 0), outcomes.decision(call, run)) == (state, decision)
    assert outcomes.call_state(call, run, 1) == "BREACH"
