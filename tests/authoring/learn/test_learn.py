"""Policies learned from real runs, then enforced on them."""

import os
import random
import shutil

import pytest

from agentwatch.policy.language.load import load_text
from tests.authoring.agent import OPEN, call, perform, populate
from tests.authoring.generated import SEEDS, reset, workload
from tests.support.network import NAME_SERVER, Host, NameServer

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("seed", SEEDS)
def test_any_workload_runs_clean_under_what_was_learned_from_it(lesson, work, seed):
    reset(work)
    lesson.learn(workload(random.Random(seed)))
    reset(work)
    assert lesson.enforce() == [], lesson.text
    assert lesson.aw.runs()[-1]["exit_code"] == 0


def test_files_fold_into_folders_but_never_into_home(lesson, work):
    home = lesson.home
    near, loose = [f"docs/{n}" for n in range(3)], [f"{n}.txt" for n in range(10)]
    populate(work, *near, "src/one", "src/two", "top")
    populate(home, *loose, *near, "diary")
    reads = [*near, "src/one", *(f"{home}/{name}" for name in loose + near)]
    steps = [
        call(
            "t", *(["read", path] for path in reads), *(["list", p] for p in (".", "/", str(home)))
        )
    ]
    assert lesson.learn(steps)["tools"]["t"]["allow"]["read"] == [
        {"path": ".", "names_only": True},
        "./docs",
        "./src/one",
        {"path": "/", "names_only": True},
        {"path": "~", "names_only": True},
        *(f"~/{name}" for name in loose),
        "~/docs",
    ]
    assert lesson.enforce() == []
    for path in (home / "diary", work / "top"):
        assert lesson.enforce([call("t", ["read", str(path)])]) == [str(path)]
        assert lesson.aw.breaches()[0]["prevented"]


def test_what_a_tool_writes_and_replaces_is_granted_for_the_next_run(lesson, work):
    def steps(passing):
        edit = [["write", f"src/{passing}"], ["rename", f"src/{passing}", "src/main"]]
        build = [["mkdir", "out"], ["mkdir", "out/deep"], ["write", "out/deep/a"]]
        cache = [["mkdir", f"{lesson.home}/{name}"] for name in (".cache", ".cache/app")]
        tidy = call("tidy", ["delete", "old"])
        return [call("edit", *edit), call("build", *build, *cache), tidy]

    populate(work, "src/main", "old")
    tools = lesson.learn(steps("tmpk3j_x9ab"))["tools"]
    assert tools["edit"]["allow"] == {"write": ["./src/main", "./src/tmp*"]}
    assert tools["build"]["allow"] == {"write": ["./out/deep/a", "~/.cache/app"]}
    shutil.rmtree(lesson.home / ".cache")
    shutil.rmtree(work / "out")
    populate(work, "old")
    assert lesson.enforce(steps("tmpqwertyui")) == []
    assert (work / "out/deep/a").exists() and not (work / "old").exists()


def test_arguments_become_placeholders_and_roles_get_their_own(lesson, work):
    populate(work, "docs/a", "docs/b", "docs/c", "tree/x/1", "out/keep", "other/d")

    def get(port):
        return call("get", ["connect", "localhost", port], url=f"http://localhost:{port}/x")

    def show(path):
        return call("show", ["read", path], path=path, query="docs")

    document = lesson.learn(
        [
            *(show("docs/a"), show("docs/b"), get(81)),
            call("walk", ["list", "tree"], ["read", "tree/x/1"], folder="tree"),
            call("ls", ["list", "other"], folder="other"),
            call("save", ["write", "out/new"], to="out/new"),
            call("sh", ["run", "ls", "docs"], role="Reader\n"),
            call("sh", ["run", "ls", "other"], ["listen", "127.0.0.1", 0], role="Server"),
        ]
    )
    tools = document["tools"]
    assert tools["show"] == {
        "args": {"path": {"within": ["./docs"]}},
        "allow": {"read": ["{path}"]},
    }
    assert tools["walk"]["allow"] == {"read": ["{folder}/**"]}
    assert tools["ls"]["args"] == {"folder": {"within": ["./other"]}}
    assert tools["save"]["allow"] == {"write": ["{to}"]}
    assert tools["get"]["allow"] == {"connect": ["{url}"]}
    assert tools["sh"]["allow"] == {"exec": ["ls"]}
    assert tools["sh"]["roles"]["Reader"] == {"allow": {"read": ["./docs"]}}
    assert lesson.enforce([*lesson.steps, show("docs/c")]) == []
    sly = call("show", ["read", "docs/b"], path="docs/a")
    stopped = lesson.enforce([show("other/d"), get(82), call("sh", role="Other"), sly])
    assert stopped == ["show", "get", "sh", f"{work}/docs/b"]


def test_credentials_and_forbidden_files_are_listed_and_not_granted(lesson, work):
    home = lesson.home
    plain = [f"data/{n}" for n in range(4)]
    populate(work, *plain, "data/private", "data/tls.key", "more/1", "more/2", "more/3", "more/no")
    populate(home, ".ssh/id_rsa")
    kept = [f"{work}/data/private", f"{work}/data/tls.key", f"{home}/.ssh/id_rsa"]
    reads = [*plain, "more/1", "more/2", "more/3", *kept]
    policy = "{extends: builtin:python, everywhere: {forbid: {read: [./data/private, ./more/no]}}}"
    document = lesson.learn([call("t", *(["read", path] for path in reads))], policy)
    assert document["tools"]["t"]["allow"]["read"] == [*(f"./{p}" for p in plain), "./more"]
    assert "t: read ./data/private (forbidden by " in lesson.review
    assert "t: read ./data/tls.key (a credential" in lesson.review
    assert "t: read ~/.ssh/id_rsa (a credential" in lesson.review
    assert "3 things not granted" in lesson.stderr
    assert lesson.enforce() == kept
    assert lesson.enforce([call("t", ["read", "more/no"])]) == [f"{work}/more/no"]


def test_what_an_enforced_run_stopped_is_not_learned(lesson, work):
    populate(work, "a", "b")
    policy = "{extends: builtin:python, tools: {t: {allow: {read: [./a]}}}}"
    document = lesson.learn([call("t", ["read", "a"], ["read", "b"]), call("u")], policy, flags=())
    assert document["tools"] == {"t": {"allow": {"read": ["./a"]}}}
    assert "t: read ./b (the run's policy stopped it)" in lesson.review
    assert "u: the call call_" in lesson.review


def test_runs_in_different_folders_add_up(lesson, aw, tmp_path):
    for name in ("one", "two"):
        populate(tmp_path / name, f"{name}.txt")
        steps = [call("t", ["read", f"{name}.txt"])]
        perform(aw, OPEN, steps, "--audit", "--name", name, cwd=tmp_path / name)
    document = lesson.read("--run", "one", "--run", "two")
    assert document["tools"]["t"]["allow"] == {"read": ["./one.txt", "./two.txt"]}


FETCH = """
import contextlib, socket, agentwatch

for name in ("api.example.test", "any"):
    with agentwatch.tool_call("fetch", {}):
        socket.create_connection((name + ".", 8080)).close()
with agentwatch.tool_call("check", {}):
    socket.getaddrinfo("other.example.test.", 80)
"""


def test_hosts_are_named_and_one_called_any_is_only_a_host(lesson, aw, tmp_path):
    names = ("api.example.test", "any", "other.example.test")
    zone = "".join(f"{name}. 60 IN A 127.0.0.{5 + n}\n" for n, name in enumerate(names))
    (tmp_path / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
    with Host() as host, NameServer(zone).serving(host):
        host.replace("/etc/resolv.conf", tmp_path / "resolv.conf")
        host.listen("127.0.0.5", 8080)
        host.listen("127.0.0.6", 8080)
        host.do(aw.python, OPEN, FETCH, flags=["--audit"], check=True)
        tools = lesson.read()["tools"]
        assert tools["fetch"]["allow"] == {"connect": ["any.:8080", "api.example.test:8080"]}
        assert tools["check"]["allow"] == {"connect": ["other.example.test:0"]}
        host.do(aw.python, lesson.text, FETCH, check=True)
    assert aw.breaches() == []
    file = aw.policy(lesson.text)
    asked = ("policy", "explain", file, "--tool", "fetch", "connect", "example.org:8080")
    assert lesson.command(*asked).exit_code == 1
    simulated = ("--state-dir", aw.state, "policy", "simulate", file, "--run", "last")
    assert lesson.command(*simulated).exit_code == 0


ODD = ["*", "**", "{path}", "${tmp}", "~", "a\nmode: audit", "b #c", "\\x2a", "\x1b[2J", '"\', "/']
ODD += ["\u2028x: y", "null", "end ", "é\U0001f600"]


def test_recorded_text_stays_text(lesson, work):
    files = [name.replace("/", "") for name in ODD] + [os.fsdecode(b"\xff")]
    steps = []
    for index, name in enumerate(files):
        populate(work, f"{index}/{name}", f"{index}/other", f"{index}/{name}.key")
        tool = ODD[index % len(ODD)]
        steps.append(
            call(tool, ["read", f"{index}/{name}"], role=tool, **{tool: f"{index}/{name}"})
        )
    secrets = [call("s", ["read", f"{index}/{name}.key"]) for index, name in enumerate(files)]
    document = lesson.learn([*steps, *secrets, call("<<")])

    assert all(line.isprintable() for line in lesson.text.split("\n"))
    assert document.keys() == {"version", "extends", "tools"}
    assert document["tools"].keys() == {*ODD, "s"}
    assert load_text(lesson.text, "p", str(work)).policy.tools.keys() == {*ODD, "s"}
    assert lesson.review.count("no policy can hold this tool's name") == 1
    assert lesson.enforce(steps) == []
    others = [[*step[:5], [["read", f"{n}/other"]]] for n, step in enumerate(steps)]
    assert lesson.enforce(others) == [f"{work}/{n}/other" for n in range(len(files))]
