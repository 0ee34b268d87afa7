import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.policy.language import load


def test_a_built_ins_rule_is_shown_by_the_place_that_a_breach_cites(command):
    rule = load.load("builtin:credentials", "/").policy.everywhere.forbid.read[0]
    shown = command("policy", "show", rule.where).stdout.splitlines()
    assert [line[8:].strip() for line in shown] == ["everywhere:", "forbid:", "read:", "- ~/.ssh"]
    assert [line[0] for line in shown] == [" ", " ", " ", ">"]


def test_a_files_rule_comes_with_the_lines_that_it_holds(command, tmp_path):
    file = tmp_path / "p.yaml"
    file.write_text("tools:\n  a: {}\n  # note\n  b:\n    log: true\n\n  c: {}\n")
    shown = command("policy", "show", f"{file}:4").stdout
    assert shown == "     1  tools:\n>    4    b:\n     5      log: true\n"
    with pytest.raises(AgentwatchError, match="only 7 lines"):
        command("policy", "show", f"{file}:8")
    with pytest.raises(AgentwatchError, match="no such built-in"):
        command("policy", "show", "builtin:credential:6")
