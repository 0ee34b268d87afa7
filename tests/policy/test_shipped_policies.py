"""The files in policies/, and the schema that editors check them with."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from agentwatch.policy.language import load
from agentwatch.policy.mistakes import PolicyError

ROOT = Path(__file__).parents[2]
SHIPPED = sorted((ROOT / "policies").glob("*.yaml"))
SCHEMA = ROOT / "policies/policy.schema.json"
FOLDERS = (
    "docs records drafts customers/special exports logs config keys cardholder-data .git/hooks"
)
CONTROLS = {
    "hipaa": r"164\.\d+(?:\(\w+\))+",
    "pci-dss": r"(?<![v\d.])[1-9]\d*(?:\.\d+){2,}",
    "gdpr": r"Art\. \d+(?:\(\w+\))*",
    "soc2": r"CC\d\.\d",
}


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(SCHEMA.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.stem)
def test_each_policy_meets_its_own_cases(bench, command, file):
    for folder in FOLDERS.split():
        (bench.work / folder).mkdir(parents=True)
    done = command("policy", "check", file, "--json")
    found = json.loads(done.stdout)
    assert done.exit_code == 0 and len(found["expect"]) >= 5, found
    assert [line for line in found["warnings"] if "only kill" not in line] == []


@pytest.mark.parametrize("name", CONTROLS)
def test_each_rule_of_a_starting_point_names_a_listed_control(name):
    head, _, rest = (ROOT / f"policies/{name}.yaml").read_text().partition("\nversion: 1\n")
    rules = rest.partition("\nexpect:")[0].splitlines()[1:]
    assert re.search("does not make .*compliant", head)
    assert set(re.findall(CONTROLS[name], "\n".join(rules))) == set(
        re.findall(CONTROLS[name], head)
    )
    bare = [line for line in rules if ": " in line and "#" not in line and "- '" not in line]
    assert bare == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hipaa", "078-05-1120"),
        ("pci-dss", "4111 1111 1111 1111"),
        ("gdpr", "ada@example.org"),
        ("soc2", "AKIA" + "A" * 16),
    ],
)
def test_the_starting_points_redact_what_they_say(bench, name, text):
    redact = bench.compile(f"extends: [{ROOT}/policies/{name}.yaml]").redact
    assert text not in redact(f"order 123456, {text}.") and "order 123456" in redact("order 123456")


def test_the_readme_lists_every_policy():
    readme = (ROOT / "policies/README.md").read_text()
    names = [f"`builtin:{name}`" for name in load.builtins()] + [file.name for file in SHIPPED]
    assert [name for name in names if name not in readme] == []


def test_the_committed_schema_is_current(command):
    remedy = "agentwatch policy schema > policies/policy.schema.json"
    assert json.loads(command("policy", "schema").stdout) == json.loads(SCHEMA.read_text()), remedy


def test_the_schema_accepts_every_policy_in_the_repository(validator):
    files = [*SHIPPED, *(ROOT / "agentwatch/policy/builtin").glob("*.yaml")]
    for file in [*files, ROOT / "examples/crew/policy.yaml", ROOT / "tests/support/sample.yaml"]:
        assert list(validator.iter_errors(yaml.safe_load(file.read_text()))) == [], file


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("extends: builtin:python", True),
        ("tools: {a: null, b: {roles: A, approval: true, when: 'true'}}", True),
        ("tools: {a: {roles: [A], approval: {timeout: 10m}, allow: {read: ./docs}}}", True),
        ("tools: {a: {args: {n: [{max: 1}, {min: 0.5}], p: {within: ./docs}}}}", True),
        ("everywhere: {allow: {exec: [true, {program: git, args: [[log, -5]]}]}}", True),
        ("policies: [{role: A, allowed_tools: [x, {name: y}], can_read_secrets: false}]", True),
        ("tool: {}", False),
        ("mode: sometimes", False),
        ("tools: {a: {allow: {reed: [.]}}}", False),
        ("tools: {a: {sha256: abc}}", False),
        ("tools: {a: {approval: {timeout: soon}}}", False),
        ("everywhere: {allow: {read: [{except: [a]}]}}", False),
        ("everywhere: {allow: {exec: [{program: git, args: [status]}]}}", False),
        ("expect: [{tool: a}]", False),
    ],
)
def test_the_schema_and_the_loader_agree(validator, text, valid):
    try:
        loads = bool(load.load_text(text, "p", "/"))
    except PolicyError:
        loads = False
    assert (validator.is_valid(yaml.safe_load(text)), loads) == (valid, valid)
