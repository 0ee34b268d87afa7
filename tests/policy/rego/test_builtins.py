"""The functions in which regopy by itself differs from OPA."""

import httpx

from agentwatch.policy.rego import workers
from tests.support import opa

INPUT = {"x": 'a"b\\c\né', "lines": "ls\nrm x", "quoted": '"admin"', "long": "a" * 200_000}
VALUES = {
    "count(input.x)": 7,
    r'input.x == "a\"b\\c\n\u00e9"': True,
    'contains(input.x, "n")': False,
    'contains(input.x, `"`)': True,
    r'endswith(input.x, "né")': False,
    r'split(input.x, "\\")': ['a"b', "c\né"],
    r'replace(input.x, "\n", " ")': 'a"b\\c é',
    'indexof(input.x, "c")': 4,
    "substring(input.x, 1, 2)": '"b',
    "upper(input.x)": 'A"B\\C\nÉ',
    'lower("ÉİA")': "éia",
    "trim_space(input.quoted)": '"admin"',
    'trim(input.quoted, `"`)': "admin",
    r"regex.match(`(?i)\bRM\b`, input.lines)": True,
    "regex.match(`^a+$`, input.long)": True,
    'regex.is_valid("(")': False,
    r"regex.find_n(`\w+`, input.lines, 2)": ["ls", "rm"],
    "regex.find_all_string_submatch_n(`(l)(x)?`, input.lines, -1)": [["l", "l", ""]],
    r'regex.replace(input.x, `(\w)"(?P<n>b)`, "${n}$1$$")': "ba$\\c\né",
    '[regex.split(``, "abc"), regex.split(`a`, "aba")]': [["a", "b", "c"], ["", "b", ""]],
    '[n | some n in [1, "a"]; regex.match("a", n)]': ["a"],
    'net.cidr_contains("10.0.0.0/8", "10.1.1.1")': True,
    '"5000" <= 100': False,
    r'[null < false, true < 0, 9 < "a", "a" < [], "a!" > "a", "\n" < "!", 1.0 >= 1]': [True] * 7,
}
REGO = "package agentwatch\ndecision := [\n" + ",\n".join(VALUES) + "\n]\n"


def test_they_give_what_opa_gives():
    found = workers.evaluate(REGO, "gate.rego", INPUT, 30)["result"]
    assert dict(zip(VALUES, found, strict=True)) == VALUES


def test_nothing_is_kept_from_one_decision_to_the_next():
    rego = "package agentwatch\nsame := lower(input.x)\ndecision := [same, time.now_ns()]"
    first, second = (workers.evaluate(rego, "gate.rego", {"x": x}, 30)["result"] for x in "AB")
    assert (first[0], second[0]) == ("a", "b") and first[1] < second[1]


@opa.needs_opa
def test_that_is_what_opa_gives(tmp_path):
    (tmp_path / "gate.rego").write_text(REGO)
    with opa.serving(tmp_path / "gate.rego") as url:
        path = f"{url}/v1/data/agentwatch/decision"
        found = httpx.post(path, json={"input": INPUT}, trust_env=False).json()["result"]
    assert dict(zip(VALUES, found, strict=True)) == VALUES
