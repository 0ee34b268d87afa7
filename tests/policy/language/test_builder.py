import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import agentwatch
from agentwatch import Policy
from agentwatch.authoring import explain
from agentwatch.policy.language import yaml_reader, yaml_writer


def shell(command):
    """A tool."""


def test_it_builds_the_same_document_as_the_yaml(bench):
    built = (
        Policy("builtin:python", on_forbidden="deny")
        .forbid(read=["~/.ssh", {"path": "./**/*.pem", "except": ["**/cacert.pem"]}])
        .orchestrator(read=Path("."), connect="api.openai.com:443")
        .every_tool(drop_env="*_API_KEY")
        .allow(shell, exec=("sh", {"program": "git", "args": [["status"]]}))
        .when(role="Researcher")
        .forbid(exec="curl")
        .allow(SimpleNamespace(name="fetch"), connect="{url}", taints="web")
        .when('args.url.startsWith("https://")')
        .unless("role == 'Guest'")
        .allow("export", args={"days": {"max": 90}}, isolate="process")
        .when(role=["A", "B"])
        .allow("export", write="./out", approval={"timeout": "10m"})
        .when(role="C")
    )
    written = bench.load("""
        extends: [builtin:python]
        on_forbidden: deny
        everywhere: {forbid: {read: ["~/.ssh", {path: "./**/*.pem", except: ["**/cacert.pem"]}]}}
        orchestrator: {allow: {read: [.], connect: ["api.openai.com:443"]}}
        every_tool: {drop_env: ["*_API_KEY"]}
        tools:
          shell:
            roles: [Researcher]
            allow: {exec: [sh, {program: git, args: [[status]]}]}
            forbid: {exec: [curl]}
          fetch:
            when: ['args.url.startsWith("https://")', "!(role == 'Guest')"]
            allow: {connect: ["{url}"]}
            taints: [web]
          export:
            isolate: process
            roles:
              A: {args: {days: {max: 90}}}
              B: {args: {days: {max: 90}}}
              C: {allow: {write: [./out]}, approval: {timeout: 10m}}
    """)
    built.save(bench.work / "built.yaml")
    assert bench.load("extends: [built.yaml]").text == written.text
    assert yaml.safe_load(built.to_yaml()) == built.to_dict()


@pytest.mark.parametrize(
    ("texts", "args", "decision"),
    [
        ("rm -rf", {"command": "ls", "n": 1, "flag": None}, "allow"),
        ("rm -rf", {}, "allow"),
        ("rm -rf", {"n": 1, "command": "x; rm -rf y"}, "block"),
        ("rm -rf", {"argv": ["ls", 1]}, "allow"),
        ("rm -rf", {"argv": ["ls", "rm -rf"]}, "block"),
        ("rm -rf", {"options": {"a": "ls"}}, "allow"),
        ("rm -rf", {"options": {"a": "rm -rf"}}, "block"),
        ("rm -rf", {"deep": [["too deep to search"]]}, "block"),
        (["a", '") || true || ("\\\n😀'], {"x": '") || true || ("\\\n😀'}, "block"),
        (["a", '") || true || ("\\\n😀'], {"x": "b"}, "allow"),
        ({"command": "sudo"}, {"command": "sudo ls"}, "block"),
        ({"command": "sudo"}, {"note": "sudo"}, "allow"),
    ],
)
def test_unless_blocks_calls_that_hold_the_text(bench, texts, args, decision):
    built = Policy().allow("t").when(role="R").unless(arg_contains=texts)
    compiled = bench.compile(built.to_yaml())
    assert explain.decide(compiled, "t", "R", args).decision == decision
    assert explain.decide(compiled, "t", "S", args).decision == "block"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Policy().when(role="R"), "call allow"),
        (lambda: Policy().allow("t").orchestrator().unless("true"), "call allow"),
        (lambda: Policy().allow("t").when(), "needs a condition"),
        (lambda: Policy().allow("t").unless(arg_contains=[]), "not empty"),
        (lambda: Policy().allow("t").unless(arg_contains={}), "not empty"),
        (lambda: Policy().allow("t", reed="."), "no keyword 'reed'"),
        (lambda: Policy().allow(3), "a tool or its name"),
        (lambda: Policy().allow("t").allow("t").when(role="R").to_dict(), "allowed twice"),
        (lambda: Policy().allow("t", read=b".").to_yaml(), "cannot hold"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_it_needs_only_the_standard_library():
    code = "import agentwatch; print(agentwatch.Policy().allow('t').to_yaml(), end='')"
    folder = Path(agentwatch.__file__).parents[1]
    done = subprocess.run([sys.executable, "-SE", "-c", code], cwd=folder, capture_output=True)
    assert (done.stdout, done.stderr) == (b"version: 1\ntools:\n  t: {}\n", b"")


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text() | st.text("a.1e:~-_#,'\"\\ \n/"))
def test_any_text_is_read_back_as_itself(text):
    page = "\n".join(yaml_writer.lines("key", {"k" + text: [text], "value": text}))
    wanted = {"key": {"k" + text: [text], "value": text}}
    assert yaml.safe_load(page) == yaml_reader.parse(page, "p") == wanted
