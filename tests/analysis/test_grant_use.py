"""`report` on real runs: a grant that the gate and the kernel used is never listed as unused."""

import json

import pytest

from tests.authoring.agent import call, perform, populate

pytestmark = pytest.mark.kernel

POLICY = """
extends: [builtin:python]
tools:
  write_up:
    roles: {Writer: {allow: {read: [./drafts, ./idle]}}}
    args: {words: {max: 10}}
  copy:
    args: {source: {within: ./drafts}, target: {within: ./out}}
    allow: {read: ["{source}"], write: ["{target}"]}
  outer: {allow: {read: [./out], exec: [cat]}}
  inner: {allow: {read: [./out/old], exec: [/usr/bin/c*]}}
"""


@pytest.fixture
def report(aw, work):
    populate(work, "drafts/a", "idle/b", "out/old")

    def report(*steps, flags=()):
        perform(aw, POLICY, steps, *flags)
        assert aw.breaches() == []
        return json.loads(aw.cli("report", "--json").stdout.splitlines()[-1])

    return report


def unused(report, scope):
    return [each["target"] for each in report["unused_grants"] if each["scope"].startswith(scope)]


@pytest.mark.parametrize("role", ["Writer", "Writer\n", "  Writer "])
def test_a_role_is_known_however_it_is_padded(report, role):
    found = report(call("write_up", ["read", "drafts/a"], role=role))
    assert unused(found, "tools.write_up") == ["./idle"]


def test_a_call_that_audit_mode_lets_run_uses_its_grants(aw, report):
    found = report(
        call("write_up", ["read", "drafts/a"], role="Writer", words=99), flags=["--audit"]
    )
    assert [each["decision"] for each in aw.calls()] == ["block"]
    assert unused(found, "tools.write_up") == ["./idle"]


def test_only_the_argument_that_named_the_file_was_used(report):
    found = report(call("copy", ["write", "out/new"], source="drafts/a", target="out/new"))
    assert unused(found, "tools.copy") == ["{source}"]


def test_an_inner_call_uses_the_grants_of_the_call_that_limits_it(report):
    found = report(call("outer", ["run", "agentwatch", "call", "inner", "--", "cat", "out/old"]))
    assert unused(found, "tools.outer") == unused(found, "tools.inner") == []
