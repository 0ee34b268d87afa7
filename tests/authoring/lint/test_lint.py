import json

import pytest

from agentwatch.authoring import lint


@pytest.fixture
def warnings(bench):
    for name in ("docs/a.txt", "docs/deep/b.md", "out/keep", "bin/plain", ".env"):
        bench.write(name)
    bench.write("bin/tool", mode=0o755)
    return lambda text: lint.warnings(bench.compile(text), bench.machine())


def tool(body):
    return f"version: 1\ntools:\n  t: {{{body}}}\n"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("allow: {read: [./nowhere]}", "`./nowhere` matches nothing: "),
        ("allow: {read: [./Docs/a.txt]}", "did you mean `docs`?"),
        ("forbid: {read: [./doc]}", "did you mean `docs`?"),
        ("allow: {read: [./docs/*.md]}", "`./docs/*.md` matches nothing: no file"),
        ("allow: {exec: [./bin/plain]}", "not executable"),
        ("forbid: {exec: [rm -rf]}", "give its arguments under `args`"),
        ("refuses: [web]", "`refuses: web` matches nothing"),
        ("roles: []", "every call is blocked"),
        ("args: {p: {within: ./gone}}, allow: {read: ['{p}']}", "`{p}` matches nothing"),
        ("allow: {write: [./docs/deep]}, forbid: {read: [./docs]}", "the forbid `./docs`"),
        ("allow: {read: [.env]}, forbid: {read: ['**/.env']}", "the forbid `**/.env`"),
        ("allow: {exec: [cat]}, forbid: {exec: [cat]}", "the forbid `cat`"),
        ("allow: {read: [./docs, ./docs/deep]}", "`./docs/deep` is shadowed by the grant `./docs`"),
        ("allow: {read: [./out], write: [./out]}", "so it can go"),
        ("allow: {read: [./docs, ./docs]}", "so it can go"),
        ("allow: {exec: [ls, {program: ls, args: [[-l]]}]}", "its limits have no effect"),
        ("allow: {read: [{path: ./docs, except: ./docs}]}", "its own `except`"),
        (
            "args: {p: {within: ./docs}}, allow: {read: ['{p}', .]}",
            "`{p}` is shadowed by the grant",
        ),
        ("allow: {connect: ['{u}', public]}", "`{u}` is shadowed by the grant `public`"),
        (
            "allow: {connect: ['a.b.org:443']}, forbid: {connect: ['*.b.org']}",
            "the forbid `*.b.org`",
        ),
        ("allow: {connect: [10.0.0.0/8, '10.1.2.3:80']}", "`10.1.2.3:80` is shadowed"),
        ("allow: {exec: [{program: sh, children: any}]}", "every program is granted"),
        ("allow: {exec: [sh], connect: [any]}", "`sh` can send it all that it reads"),
        ("allow: {connect: ['0.0.0.0/0:443']}", "grants every host"),
        ("allow: {connect: ['proxy.example.org:8080']}", "looks like a proxy"),
        ("allow: {connect: ['127.0.0.1:3128']}", "looks like a proxy"),
        ("allow: {connect: ['127.0.0.1:2375']}", "container runtime"),
        ("allow: {connect: ['unix:/run']}", "container runtime"),
        ("allow: {exec: [/usr]}", "every program on the machine"),
        ("allow: {read: [/]}", "`read` on everything"),
        ("allow: {write: ['~']}", "the whole home folder"),
        ("allow: {write: [/usr/bin]}", "on PATH outside the run"),
        ("args: {p: {within: /}}, allow: {read: ['{p}']}", "anything in the home folder"),
        ("allow: {write: [./bin], exec: [./bin/tool]}", "any program can be put there"),
    ],
)
def test_one_warning_names_the_rule_and_its_line(warnings, body, words):
    [warning] = warnings(tool(body))
    assert warning.startswith("p.yaml:3: ") and words in warning


@pytest.mark.parametrize(
    "body",
    [
        "allow: {read: ['./docs/**/*.md'], write: [./new/deep], exec: [sh, ./bin/tool]}",
        "allow: {write: [./out], read: [./docs]}, forbid: {read: [~/.aws, ./docs/deep]}",
        "allow: {read: [./docs]}, forbid: {write: [./docs]}",
        "allow: {read: [{path: ., except: ./docs}, ./docs/deep]}",
        "allow: {exec: [git]}, forbid: {exec: [{program: git, args: [['**', push, '**']]}]}",
        "allow: {exec: [{program: git, children: any}], read: [./docs, /usr/bin/ls]}",
        "allow: {connect: ['a.org:443', 'a.org:80', '*.a.org'], listen: [a.org]}",
        "allow: {write: [.], exec: [./bin/tool]}, forbid: {write: [./bin]}",
        "roles: {A: {allow: {read: [./docs]}}, B: {forbid: {read: [./docs]}}}",
    ],
)
def test_a_sound_policy_has_none(warnings, body):
    assert warnings("extends: [builtin:python, builtin:credentials]\n" + tool(body)) == []


def test_a_wider_scope_shadows_a_narrower_one_and_not_the_reverse(warnings):
    [warning] = warnings("""
        every_tool: {allow: {read: [./docs]}}
        tools:
          t: {allow: {read: [./docs]}}
    """)
    assert warning.startswith("p.yaml:3: `./docs` is shadowed by the grant `./docs` at p.yaml:1")


def test_a_built_in_is_named_only_when_it_is_started_at_home(bench, warnings):
    assert warnings("extends: [builtin:coding]") == []
    bench.settings["home"] = str(bench.work)
    [warning] = warnings("extends: [builtin:coding]")
    assert warning.startswith("builtin:coding:") and "whole home folder" in warning


def test_strict_turns_a_warning_into_a_failure(bench, command):
    bench.write("p.yaml", tool("allow: {connect: [any]}"))
    assert command("policy", "check", "p.yaml").exit_code == 0
    strict = command("policy", "check", "p.yaml", "--strict", "--json")
    assert strict.exit_code == 1
    assert "grants every host" in json.loads(strict.stdout)["warnings"][0]
