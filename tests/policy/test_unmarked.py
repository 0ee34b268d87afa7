"""Which calls need a ruleset of their own beside a warden, and what a policy says of `isolate`."""

import os

import pytest

from agentwatch import Policy
from agentwatch.policy import unmarked
from agentwatch.policy.binding.scan import scan
from agentwatch.policy.judge import gate
from agentwatch.policy.kill_only import kill_only
from agentwatch.policy.language import load


def withheld(compiled, tool):
    return unmarked.withheld(compiled.run_trees, compiled.profile(tool, None).trees)


def isolate(compiled, tool):
    return gate.decide(compiled, tool, None, {}, resolve=os.path.realpath).isolate


@pytest.mark.parametrize("name", load.builtins())
def test_no_builtin_withholds_anything_from_a_tool(bench, name):
    os.mkfifo(bench.work / "pipe")
    assert withheld(bench.compile(f"extends: builtin:{name}"), "any") == []


@pytest.mark.parametrize(
    ("grant", "expected"),
    [
        ("read: [./files]", []),
        ("write: [/dev/shm/own]", []),
        ("read: [/dev/no-such-device]", []),
        ("read: [/dev/zero]", ["/dev/zero"]),
        ("write: [/dev/zero]", ["/dev/zero"]),
        ("read: [/proc/version]", ["/proc/version"]),
        ("read: [/sys/kernel]", ["/sys/kernel"]),
        ("read: [./pipes/deep/pipe]", ["pipes/deep/pipe"]),
        ("read: [./pipes]", ["pipes/deep/pipe"]),
    ],
)
def test_what_only_another_tool_may_read(bench, grant, expected):
    bench.write("files/plain")
    bench.write("pipes/deep/plain")
    os.mkfifo(bench.work / "pipes/deep/pipe")
    (bench.work / "files/link").symlink_to("../pipes")
    compiled = bench.compile(f"tools: {{has: {{allow: {{{grant}}}}}, lacks: {{}}}}")
    assert withheld(compiled, "lacks") == [str(bench.work / path) for path in expected]
    assert withheld(compiled, "has") == []


def test_a_grant_of_everything_holds_the_kernels_folders(bench):
    compiled = bench.compile(
        "orchestrator: {allow: {read: [/]}}\ntools: {t: {allow: {read: [/sys]}}}"
    )
    assert {"/dev", "/proc", "/sys"} & {*withheld(compiled, "t")} == {"/dev", "/proc"}


def test_check_names_what_isolate_none_gives_up(bench):
    compiled = bench.compile("""
        tools:
          has: {isolate: none, allow: {read: [/dev/zero]}}
          lacks: {isolate: none}
          usual: {}
    """)
    (line,) = kill_only(compiled, scan(compiled.bound), warden=True)
    assert line.startswith("p.yaml:3: ") and "lacks" in line and "/dev/zero" in line


def test_every_tool_gives_isolate_to_those_that_have_none(bench):
    policy = Policy().every_tool(isolate="thread").allow("own", isolate="none").allow("listed")
    compiled = bench.compile(policy.to_yaml())
    found = [isolate(compiled, tool) for tool in ("own", "listed", "unlisted")]
    assert found == ["none", "thread", "thread"]
    assert isolate(bench.compile("tools: {t: {}}"), "t") == "auto"


@pytest.mark.parametrize("strict_base", [True, False])
def test_of_two_files_the_stricter_isolate_wins(bench, strict_base):
    base, own = "every_tool: {isolate: process}", "tools: {t: {isolate: none}}"
    base, own = (base, own) if strict_base else (own, base)
    bench.write("base.yaml", base)
    compiled = bench.compile(f"extends: base.yaml\n{own}")
    assert isolate(compiled, "t") == "process"
    assert any("has no effect" in line for line in compiled.bound.warnings) == strict_base
