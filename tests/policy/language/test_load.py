import hashlib
import json
import os
from collections.abc import Callable

import pytest

from agentwatch.policy.language import load
from agentwatch.policy.mistakes import PolicyError
from tests.support.policies import SAMPLE, Bench

SAVED_AS: dict[str, Callable[[str], bytes]] = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "lone string": lambda text: text.replace("[builtin:python]", "builtin:python").encode(),
    "letter case": lambda text: (
        text.replace("on_forbidden: kill", "On-Forbidden: KILL")
        .replace("builtin:python", "Builtin:Python")
        .replace("allow:", "Allow:")
        .encode()
    ),
    "document marks": lambda text: f"---\n{text}---\n".encode(),
    "json": lambda text: json.dumps(load.load_text(text, "p", "/").data, indent="\t").encode(),
    "its own expansion": lambda text: load.load_text(text, "p", "/").text.encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_means_the_same_however_it_was_saved(bench: Bench, form: str) -> None:
    (bench.work / "saved").write_bytes(SAVED_AS[form](SAMPLE))
    assert load.load("saved", str(bench.work)).text == bench.load(SAMPLE).text


def test_the_hash_is_of_the_expanded_text(bench: Bench) -> None:
    document = bench.load(SAMPLE)
    assert document.sha256 == hashlib.sha256(document.text.encode()).hexdigest()
    assert "/usr/lib" in document.text
    assert document.files == (str(bench.work / "p.yaml"),)


def test_rules_keep_their_lines(bench: Bench) -> None:
    policy = bench.load(SAMPLE).policy
    assert policy.everywhere.forbid.read[1].where == "p.yaml:7"
    assert policy.tools["shell"].where == "p.yaml:14"
    assert policy.tools["shell"].allow.read[0].where == "p.yaml:17"
    assert policy.everywhere.allow.read[0].where.startswith("builtin:system:")


def test_scalars_are_not_reinterpreted(bench: Bench) -> None:
    text = "everywhere: {allow: {read: [~, no], exec: [true, {program: x, args: [[010, 1.10]]}]}}"
    allow = bench.load(text).policy.everywhere.allow
    assert [rule.path for rule in allow.read] == ["~", "no"]
    assert (allow.exec[0].program, allow.exec[1].args) == ("true", [["010", "1.10"]])


def test_anchors_and_merge_keys(bench: Bench) -> None:
    tools = bench.load("tools: {a: &a {log: true, taints: x}, b: {<<: *a, taints: y}}").policy.tools
    assert (tools["b"].log, tools["b"].taints) == (True, ["y"])


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r":1: the policy is empty"),
        ("- a", r":1: expected a mapping"),
        ("version: 2", r":1: version: version `2` is not known"),
        ("version: 1\ntool: {}", r":2: unknown key `tool`; did you mean `tools`"),
        ("tools:\n  a:\n    allow:\n      reed: [x]", r":4: tools.a.allow: .*did you mean `read`"),
        ("tools: {a: {where: x}}", r"unknown key `where`"),
        ("orchestrator: {drop_env: [A]}", r"unknown key `drop_env`"),
        ("mode: audit\n\nmode: audit", r":3: duplicate key `mode`, first at p.yaml:1"),
        ("mode: audit\nMode: audit", r":2: duplicate key `Mode`"),
        ("\nmode: enforced", r":2: mode: .*did you mean `enforce`"),
        ("tools: [a]", r":1: tools: expected a mapping .* found a list"),
        ("tools:\n\ta: {}", r":2: not valid YAML.*not tabs"),
        ("everywhere:\n  allow:\n    read: [**/a]", r":3: not valid YAML.*put quotes"),
        ("everywhere: {allow: {connect: [*.example.com]}}", r":1: .*put quotes"),
        ("tools: {a: {allow: {read: [{path}]}}}", r'quote "\{path\}"'),
        ("tools: {a: {allow: {connect: [{url}]}}}", r'put quotes around "\{url\}"'),
        ("everywhere: {allow: {read: ['./*.{a,b}']}}", r"braces list no alternatives"),
        ("everywhere: {allow: {read: ['']}}", r"the path is empty"),
        ("everywhere: {allow: {read: ['*/../a']}}", r"`..` after a wildcard"),
        ('everywhere: {allow: {read: ["a\\0"]}}', r"NUL"),
        (f"everywhere: {{allow: {{read: [{'a' * 5000}]}}}}", r"limit of 4096 bytes"),
        (f"everywhere: {{allow: {{read: [{'a*' * 17}]}}}}", r"limit of 16 wildcards"),
        ("everywhere: {allow: {connect: ['https://a.example/']}}", r"is a URL"),
        ("everywhere: {allow: {connect: ['a.example:70000']}}", r"not a port"),
        ("everywhere: {allow: {connect: [10.0.0.256]}}", r"not an address"),
        ("everywhere: {allow: {listen: [8080]}}", r"write `any:PORT`"),
        ("everywhere: {allow: {exec: [{program: git, args: [log]}]}}", r"list of argument lists"),
        ("tools: {a: {args: {x: {pattern: '(?=a)'}}}}", r"tools.a.args.x.pattern: not a valid"),
        ("tools: {a: {args: {x: {min: 2, max: 1}}}}", r"`min` \(2\) is above"),
        ("tools: {a: {args: {x: {max: nan}}}}", r"tools.a.args.x.max"),
        ("tools: {a: {args: {x: {pattern: a, otherwise: constrain}}}}", r"needs `min`"),
        ("tools:\n  a:\n    when: arg.x == 1", r":3: tools.a.when: not valid CEL.*'arg.x'"),
        ("tools: {a: {when: 1 + 1}}", r"must be true or false"),
        ("tools: {a: {approval: {timeout: soon}}}", r"not a duration"),
        ("tools: {a: {sha256: abc}}", r"tools.a.sha256"),
        ("tools: {a: {approval: }}", r"write true, false"),
        ("version:\xa01\nmode: audit", r"line 1 has a no-break space"),
        ("```yaml\nmode: audit\n```", r":1: .*Markdown fence"),
        ("redact: ['a*']", r"matches empty text"),
        ("extends: [builtin:pyton]", r":1: extends .*did you mean `builtin:python`"),
        ("\nextends: [python]", r":2: extends python: cannot read.*`builtin:python`"),
        ("extends: [p.yaml]", r"cycle: p.yaml -> p.yaml"),
        ("mode: audit\n---\nmode: audit", r":3: a second YAML document"),
        ("mode: !!python/name:os.system", r"tags are not supported"),
        ("mode: a\x07", r":1: remove the control character U\+0007"),
        ("a: &a [*a]", r"names no finished anchor"),
        (BOMB, r"limit of 100,000 values"),
        ("[" * 40 + "]" * 40, r"deeper than the limit"),
        ("#" * (3 << 20), r"limit of 2 MiB"),
        ("policies: [{role: A}, {role: A}]", r"duplicate role `A`"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_and_placed(bench: Bench, text: str, message: str) -> None:
    (bench.work / "p.yaml").write_text(text)
    with pytest.raises(PolicyError, match=message) as caught:
        load.load("p.yaml", str(bench.work))
    assert str(caught.value).startswith("p.yaml:")


def test_what_is_no_text_file_is_refused(bench: Bench) -> None:
    os.mkfifo(bench.work / "fifo")
    (bench.work / "latin").write_bytes(b"version: 1\n# caf\xe9\n")
    with pytest.raises(PolicyError, match="regular file"):
        load.load("fifo", str(bench.work))
    with pytest.raises(PolicyError, match="latin:2: byte 0xe9 is not UTF-8"):
        load.load("latin", str(bench.work))


def test_a_base_keeps_its_forbids_and_its_stricter_settings(bench: Bench) -> None:
    bench.write("org/root.yaml", "everywhere: {forbid: {read: ./secret}}\nmode: enforce")
    bench.write("org/base.yaml", "extends: root.yaml\non_forbidden: kill_run\non_ungranted: deny")
    compiled = bench.compile("""
        extends: [org/base.yaml, org/root.yaml]
        mode: audit
        on_forbidden: deny
        on_ungranted: kill
        everywhere: {allow: {read: ./secret}}
    """)
    settings = compiled.mode, compiled.on_forbidden, compiled.on_ungranted
    assert settings == ("enforce", "kill_run", "kill")
    assert bench.explain("read", "secret").reason == "forbidden by org/root.yaml:1"
    assert any("`mode: audit` has no effect" in line for line in compiled.bound.warnings)


def test_a_setting_that_no_base_makes_is_free(bench: Bench) -> None:
    policy = bench.load("extends: builtin:python\nmode: audit\nunknown_tools: allow").policy
    assert (policy.mode, policy.unknown_tools, policy.on_forbidden) == ("audit", "allow", "kill")


def test_a_tool_in_both_files_meets_both(bench: Bench) -> None:
    bench.write(
        "base.yaml", "tools: {t: {roles: [A, B], args: {n: {max: 5}}, isolate: process, log: true}}"
    )
    document = bench.load(
        "extends: base.yaml\ntools: {t: {roles: [B, C], args: {n: {max: 9}}, isolate: none}}"
    )
    tool = document.policy.tools["t"]
    assert (list(tool.roles or ()), tool.isolate, tool.log) == (["B"], "process", True)
    assert [check.max for check in tool.args["n"]] == [5, 9]
    assert load.load_text(document.text, "again", "/").text == document.text


@pytest.mark.parametrize("name", load.builtins())
def test_each_builtin_compiles_without_a_warning(bench: Bench, name: str) -> None:
    assert bench.compile(f"extends: builtin:{name}").bound.warnings == []
