"""A rule does what its author meant, or `check` and `run` both say that it cannot."""

import json
from pathlib import Path

import pytest

from agentwatch.policy.language import load

GIT = "forbid: {exec: [{program: git, args: %s}]}"


@pytest.fixture
def warnings(bench):
    names = ("secrets/k", "src/secrets/k", "src/vault/k", "data/sub/a", "café/a", "app/[id]/page")
    for name in (*names, "Notes, old/a", ".venv/pyvenv.cfg", "src/.env/pyvenv.cfg"):
        bench.write(name)
    (bench.home / ".ssh").mkdir()
    return lambda text: bench.compile(text).bound.warnings


def tool(body):
    return f"version: 1\ntools:\n  t: {{{body}}}\n"


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("**/id_[rd]sa", "matches nothing: `[` is an ordinary character"),
        ("~/.ssh/id_?sa", "matches nothing: `?` is an ordinary character"),
        ("${tmp}/[a-z].key", "matches nothing: `[`"),
        ("./(keys|certs)", "no regular expression"),
        (r".*\.pem$", "no regular expression"),
        (r".\secrets", "separated by `/`"),
        (r"data\sub", "separated by `/`"),
        ("%USERPROFILE%/.ssh", "variables are not expanded"),
        ("/home/$USER/.ssh", "variables are not expanded"),
        ("./${STAGE}/keys", "variables are not expanded"),
        ("!./data/sub", "negates nothing"),
        ("file:///etc/shadow", "without `file://`"),
        ("'./secrets'", "the quotes"),
        ("~/.ssh, ~/.aws", "it is one path"),
        ("~/.ssh ~/.aws", "it is one path"),
        ("./data - ./secrets", "it is one path"),
        ("data,secrets", "it is one path"),
        ("./secrets,", "it is one path"),
        ('// keys "~/.ssh"', "a comment starts with `#`"),
        ("-./secrets", "a space after the `-`"),
        ("./secrets# ours", "a space before the `#`"),
        ("./secrets ", "ends with a space"),
        ("./secrets\n", "U+000A"),
        (".\tokens", "U+0009"),
        ("./secrets\u200b", "zero width space"),
        ("./secrets\xa0", "no-break space"),
        ("\uff5e/.ssh", "look-alike"),
        ("./cafe\u0301", "a separate character"),
        ("~/.SSH", "did you mean `.ssh`?"),
        ("./secret", "did you mean `secrets`?"),
        ("/secrets", "did you mean `./secrets`?"),
        ("*.pem", "write `**/*.pem` for any depth"),
        ("vau*/", "write `**/vau*/` for any depth"),
        ("**/.pem", "write `**/*.pem`"),
        ("**/Vault/", "does not match `src/vault`: letter case counts"),
        ("secrets", "does not match `src/secrets`"),
        ("vault/", "write `**/vault/` for any depth"),
        ("**/vault", "matches the folder `src/vault` but nothing in it; write `**/vault/`"),
        ("./data/*", "matches the folder `data/sub` but nothing in it"),
        ("**/.aws", "matches the folder `.aws` but nothing in it"),
    ],
)
def test_a_forbidden_path_that_falls_short(warnings, path, words):
    [warning] = warnings(tool(f"forbid: {{read: [{json.dumps(path)}]}}"))
    assert warning.startswith("p.yaml:3: ") and words in warning


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("allow: {read: ['./data/[ab]']}", "matches nothing"),
        ("allow: {read: [{path: ./data, except: [sub]}]}", "matches nothing in it"),
        ("allow: {read: [{path: ./data, except: ['*.key']}]}", "write `**/*.key`"),
        ("allow: {read: [{path: ., except: ['**/vault']}]}", "but nothing in it"),
        ("allow: {read: [., {path: ./data, except: ./data/sub}]}", "its limits have no effect"),
        ("allow: {exec: [/usr, {program: ls, args: [[-l]]}]}", "its limits have no effect"),
        ("forbid: {connect: ['unix:/run/docker?.sock']}", "matches nothing"),
        ("forbid: {exec: [rm -rf /]}", "matches nothing"),
        ("forbid: {exec: [git push]}", "give its arguments under `args`"),
        ("forbid: {exec: ['curl,wget']}", "it is one path"),
        ("forbid: {exec: ['python[23]']}", "ordinary character"),
        (GIT % "[[push, '**']]", 'do not match `git -C . push`; write `["**", push, "**"]`'),
        (GIT % "[['*', push, '*']]", 'do not match `git -C . push`; write `["**", push, "**"]`'),
        ("forbid: {exec: [Git]}", "did you mean `git`?"),
        ("forbid: {exec: [git.exe]}", "did you mean `git`?"),
        (GIT % "[['**', push]]", "do not match `git push MORE`"),
        (GIT % "[['**', push, --force, '**']]", "do not match `git push OPTION --force`"),
        (GIT % "[['**', clean, '**', -fd, '**']]", "do not match `-df` or `-f -d`"),
        (GIT % "[['**', push --force, '**']]", "an item of its own"),
        (GIT % "[['**', 'push|pull', '**']]", "no regular expression"),
        (GIT % "[['**', '{push,pull}', '**']]", "braces"),
        (GIT % "[[git, push, '**']]", "after the program's name"),
        ("forbid: {connect: [private]}", "taken for a host name"),
        ("forbid: {connect: [docker.sock]}", "`unix:PATH`"),
        ("forbid: {connect: ['::1:5432']}", "`[::1]:5432`"),
        ("forbid: {listen: ['0.0.0.0:80']}", "write `any`"),
        ("forbid: {connect: [0.0.0.0/0]}", "leaves out IPv6"),
        ("args: {amount: {max: }}", "`max` has no value"),
        ("args: {amount: {min: 1, pattern: null}}", "`pattern` has no value"),
        ("args: {amount: {within: }}", "no argument passes"),
        ("args: {amount: }", "an empty check"),
        ("args: {amount: {}}", "an empty check"),
        ("args: {amount: ~}", "an empty check"),
        ("args: {order.amount: {max: 5}}", "one whole name"),
        ("args: {'amount ': {max: 5}}", "ends with a space"),
        ("args: {v: {allowed_values: [1.10]}}", "`1.1` passes too; quote it"),
        (r'args: {v: {pattern: "\bok"}}', "U+0008"),
        ("when: ", "`when` has no value"),
        ("sha256: ", "`sha256` has no value"),
        ("forbid: {read: }", "`read` has no value"),
        ("allow: {read: [{path: ., except: }]}", "`except` has no value"),
        ("drop_env: [$API_KEY]", "matches nothing"),
        ("drop_env: ['.*_KEY']", "matches nothing"),
        ("drop_env: ['A, B']", "matches nothing"),
        ("taints: [web], refuses: [Web]", "`refuses: Web` matches nothing"),
        ("roles: ", "every call is blocked"),
        ("roles: {A: {}, 'A ': {}}", "listed twice"),
    ],
)
def test_a_rule_that_falls_short(warnings, body, words):
    [warning] = warnings(tool(body))
    assert warning.startswith("p.yaml:3: ") and words in warning


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tools: {'mcp_*': {approval: true}}", "one whole name"),
        ("tools: {'shell ': {approval: true}}", "ends with a space"),
        ("tools: {shell: {}, Shell: {approval: true}}", "two tools"),
        ("tools:\n  t:\n    roles: Writer, Editor", "is one value"),
        (r'redact: ["\bacme-[0-9]+"]', "masks nothing"),
        ("redact: ['/acme-[0-9]+/g']", "without the slashes"),
        ("tools: {cafe\u0301: }", "a separate character"),
        ("tools: {\uff53hell: }", "full-width"),
        ("tools: {'shell, bash': }", "one whole name"),
        ("{extends: builtin:credentials, everywhere: {allow: {read: ~/.ssh/a}}}", "under `lift`"),
        ("everywhere: {allow: {connect: a.b.org}, forbid: {connect: '*.b.org'}}", "always wins"),
        ("extends:", "`extends` has no value"),
        ("policies: [{role: A, allowed_tools: [{name: t, parameters: {n: {max: }}}]}]", "`max`"),
    ],
)
def test_a_name_or_setting_that_falls_short(warnings, text, words):
    [warning] = warnings(text)
    assert warning.startswith("p.yaml:") and words in warning


@pytest.mark.parametrize(
    "body",
    [
        "forbid: {read: ['**/.env', ./.env, '**/*.pem', './*.pem', '**/vault/', ./secrets]}",
        r"forbid: {read: ['./app/[id]', '**/[id]/**', './Notes, old', './\x5bx]', './a\$b']}",
        "forbid: {read: [./My Files, ./a (1).txt, ./c++, '**/#*#', '**/*~', '**/.*.swp', ., ~]}",
        "forbid: {read: ['**/Vault/', '**/vault/'], exec: [not-installed]}",
        "allow: {read: ['*.md', {path: ./data, except: [./data/sub, '**/*.key']}]}",
        GIT % "[['**', push, '**'], ['**', -c, 'alias.*', '**'], []]",
        GIT % "[['**', -fd, '**'], ['**', -df, '**']]",
        "allow: {exec: [{program: ls, args: [[-l]]}]}, forbid: {connect: [0.0.0.0/0, '::/0']}",
        "args: {v: {allowed_values: [1.0, 1.5, '1.10'], required: false}}, drop_env: ['*_KEY']",
        "description: , allow: , forbid: {read: []}, roles: {A: }",
    ],
)
def test_a_sound_policy_has_none(warnings, body):
    assert warnings(tool(body)) == []


def test_a_copy_of_a_built_in_and_the_shipped_policies_have_none(warnings):
    texts = [load.load(f"builtin:{name}", "/").text for name in load.builtins()]
    texts += [path.read_text() for path in Path(__file__).parents[3].glob("policies/*.yaml")]
    texts.append("policies: [{role: A, can_read_secrets: false, allowed_tools: [t]}]")
    assert [w for text in texts for w in warnings(text) if "is not on PATH" not in w] == []


def test_a_base_is_warned_of_under_its_own_name(bench, warnings):
    bench.write("base.yaml", tool("args: {n: {max: }}"))
    [warning] = warnings("extends: base.yaml")
    assert warning.startswith("base.yaml:3: ")


def test_the_advice_on_arguments_holds(bench):
    bench.compile("everywhere: {allow: {exec: /}, " + GIT % "[['**', push, '**']]" + "}")
    typed = (["push"], ["-C", ".", "push", "origin"], ["status"])
    assert [bench.allows("exec", "git", *words) for words in typed] == [False, False, True]


@pytest.mark.parametrize("path", ["**/keys/", "./**/keys/", "**/k*s/", "**//keys/.", "./*/keys/"])
def test_a_last_slash_takes_in_all_beneath(bench, path):
    bench.compile(f"everywhere: {{allow: {{read: .}}, forbid: {{read: '{path}'}}}}")
    names = ("a/keys", "a/keys/k", "a/keys/deep/k", "a/keys.txt")
    assert [bench.allows("read", name) for name in names] == [False, False, False, True]
    bench.compile(f"everywhere: {{allow: {{read: {{path: ., except: '{path}'}}}}}}")
    assert [bench.allows("read", name) for name in names] == [False, False, False, True]


@pytest.mark.kernel
def test_run_warns_as_check_does_and_refuses_a_folders_files(aw, work):
    (work / "keys").mkdir()
    (work / "keys/k").write_text("the key")
    text = "extends: builtin:default\neverywhere: {forbid: {read: ['**/id_[rd]sa', %s]}}\n"
    text += "tools: {t: {args: {amount: {max: }}, " + GIT % "[[push, '**']]" + "}}"
    assert aw.run(text % "", "cat", "keys/k").stdout == "the key"
    policy = aw.policy(text % "'**/keys/'")
    done, checked = aw.run(policy, "cat", "keys/k"), aw.cli("policy", "check", "--strict", policy)
    assert (done.stdout, checked.returncode) == ("", 1)
    told = [line.partition(" ")[2] for line in done.stderr.splitlines() if "warning:" in line]
    assert told[:3] == checked.stdout.splitlines()[:3]
    for warning, words in zip(told, ("has no value", "matches nothing", "-C . push"), strict=False):
        assert words in warning
