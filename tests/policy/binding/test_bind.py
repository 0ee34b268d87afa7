import json
import os

import pytest

from agentwatch.core import landlock
from agentwatch.policy.bound import GUARD, Bound
from agentwatch.policy.compile.compiler import compile_policy
from agentwatch.policy.mistakes import PolicyError
from tests.support.policies import SAMPLE, Bench


def test_verbs_imply_each_other(bench: Bench) -> None:
    bench.compile("""
        orchestrator:
          allow: {write: ./w, exec: [./x, ./w], read: ./r}
          forbid: {read: ./w/secret, write: ./w/frozen}
    """)
    verdicts = {
        path: "".join(op[0] for op in ("read", "write", "exec") if bench.allows(op, "./" + path))
        for path in ("r/a", "x/a", "w/a", "w/secret/a", "w/frozen", "other")
    }
    expected = {"r/a": "r", "x/a": "re", "w/a": "rwe", "w/frozen": "re"}
    assert verdicts == {**expected, "w/secret/a": "", "other": ""}


def test_each_scope_applies_where_it_says(bench: Bench) -> None:
    bench.compile(SAMPLE)
    writer = {"tool": "shell", "role": "Writer"}
    assert bench.allows("read", ".env")
    assert bench.explain("read", "notes/.env", **writer).rule == "p.yaml:11"
    assert bench.explain("write", "notes/a", **writer).rule == "p.yaml:20"
    ungranted = bench.explain("write", "notes/a", tool="shell", role="Researcher")
    assert (ungranted.verdict, ungranted.rule, ungranted.response) == (
        "breach",
        "p.yaml:14",
        "deny",
    )
    assert not bench.allows("connect", "api.example.com:443", **writer)
    assert bench.explain("read", "~/.ssh/id").response == "kill"
    assert bench.allows("read", "a/cacert.pem")
    assert not bench.allows("read", "a/key.pem")


def test_a_working_folder_with_wildcards_in_its_name_is_literal(bench: Bench) -> None:
    bench.work = bench.root / "a*{b}\\x41"
    bench.work.mkdir()
    bench.compile("orchestrator: {allow: {read: [.]}}")
    assert bench.allows("read", "file")
    assert not bench.allows("read", bench.root / "aa{b}\\x41/file")


def test_a_relative_grant_cannot_leave_through_a_symlink(bench: Bench) -> None:
    (bench.work / "out").symlink_to(bench.home)
    (bench.work / "in").symlink_to(bench.write("real/a").parent)
    warnings = bench.compile("orchestrator: {allow: {read: [./out, ./in, ../near]}}").bound.warnings
    assert not bench.allows("read", bench.home / "file")
    assert bench.allows("read", "real/a")
    assert bench.allows("read", bench.root / "near/a")
    assert ["`./out` leaves the working folder" in line for line in warnings] == [True]


def test_forbids_and_absolute_grants_follow_symlinks(bench: Bench) -> None:
    (bench.work / "out").symlink_to(bench.home)
    bench.compile(f"""
        orchestrator: {{allow: {{read: {bench.work}/out}}, forbid: {{read: './out/*.key'}}}}
    """)
    assert bench.allows("read", bench.home / "file")
    assert bench.explain("read", bench.home / "a.key").reason.startswith("forbidden")


def test_a_program_matches_under_each_of_its_names(bench: Bench) -> None:
    real = bench.write("lib/tool-1", "#!/bin/sh\n", 0o755)
    (bench.work / "bin").mkdir()
    (bench.work / "bin/tool").symlink_to(real)
    (bench.work / "alias").symlink_to("bin")
    bench.settings["path"] = f"{bench.work}/alias:/usr/bin:/bin"
    for name in ("tool", "too*"):
        profile = bench.compile(f"orchestrator: {{allow: {{exec: ['{name}']}}}}").orchestrator
        for path in ("alias/tool", "bin/tool", "lib/tool-1"):
            assert profile.judge_exec(f"{bench.work}/{path}", []).allowed, (name, path)
        assert not profile.judge_exec(f"{bench.work}/tool", []).allowed


def test_a_script_needs_its_interpreter(bench: Bench) -> None:
    bench.write("run.sh", "#!/bin/sh\n", 0o755)
    bench.compile("tools: {a: {allow: {exec: ./run.sh}}, b: {allow: {exec: [./run.sh, sh]}}}")
    assert bench.explain("exec", "./run.sh", tool="a").target == os.path.realpath("/bin/sh")
    assert not bench.allows("exec", "./run.sh", tool="a")
    assert bench.allows("exec", "./run.sh", tool="b")


def test_children_may_start_all_but_the_forbidden(bench: Bench) -> None:
    profile = bench.compile("""
        orchestrator:
          allow: {exec: {program: /n/make, children: any}}
          forbid: {exec: /n/curl}
    """).orchestrator
    assert profile.judge_exec("/n/make", []).children
    assert profile.judge_exec("/n/cc", [], free=True)[:3] == (True, False, "p.yaml:2")
    assert profile.judge_exec("/n/curl", [], free=True).forbidden
    assert not profile.judge_exec("/n/cc", []).allowed
    assert profile.judge_path("read", "/usr/bin/ldd").allowed
    assert dict(profile.trees)["/usr/bin"] & landlock.EXEC


def test_an_unknown_program_is_a_warning(bench: Bench) -> None:
    warnings = bench.compile("orchestrator: {allow: {exec: [no such]}}").bound.warnings
    assert warnings == [
        "p.yaml:1: `no such` is not on PATH, so it grants nothing; give arguments under `args`"
    ]


def test_a_missing_granted_folder_may_be_made_with_its_parents(bench: Bench) -> None:
    bench.compile("orchestrator: {allow: {write: ./a/b/c}}")
    assert all(bench.allows("mkdir", path) for path in ("a", "a/b", "a/b/c", "a/b/c/d"))
    assert not bench.allows("write", "a/other")


def test_guards_outrank_any_grant(bench: Bench) -> None:
    bench.settings |= {"state_dir": f"{bench.root}/state", "installation": (f"{bench.root}/venv",)}
    profile = bench.compile("everywhere: {allow: {write: /}}").residual
    for verb, path in [
        ("read", f"{bench.root}/state/events.db"),
        ("connect", f"{bench.root}/state/operator.sock"),
        ("write", f"{bench.root}/venv/a.py"),
        ("write", f"{bench.work}/p.yaml"),
        ("write", "/proc/sys/a"),
    ]:
        assert profile.judge_path(verb, path)[:4] == (False, True, GUARD, True)
    assert profile.judge_path("read", f"{bench.work}/p.yaml").allowed


def test_proc_self_means_the_agent(bench: Bench) -> None:
    profile = bench.compile("everywhere: {allow: {read: /proc/mounts}}").residual
    assert profile.judge_path("read", "/proc/7/mounts").allowed
    assert not profile.judge_path("read", "/proc/7/environ").allowed


def test_unix_sockets(bench: Bench) -> None:
    compiled = bench.compile("""
        orchestrator: {allow: {connect: any, write: ./run}}
        tools: {db: {allow: {connect: ["unix:./db.sock", "unix:@db-*"]}}}
    """)
    assert not bench.allows("connect", "unix:./db.sock")
    assert bench.allows("listen", "unix:./run/a.sock")
    assert bench.allows("connect", "unix:@db-1", tool="db")
    assert compiled.allows_abstract
    assert compiled.allows_unix(f"{bench.work}/db.sock")
    assert not compiled.allows_unix(f"{bench.work}/run/a.sock")


def test_landlock_gets_each_calls_own_trees(bench: Bench) -> None:
    compiled = bench.compile(SAMPLE + "  build: {allow: {write: ./out, exec: ./out/a.out}}")
    shell = dict(compiled.profile("shell", "Researcher").trees)
    assert shell[f"{bench.work}/notes"] & ~landlock.EXEC == landlock.READ | landlock.LIST
    assert str(bench.work) not in shell
    assert dict(compiled.profile("build", None).trees)[f"{bench.work}/out"] & landlock.EXEC
    assert dict(compiled.run_trees)[f"{bench.work}/notes"] & landlock.WRITE


def test_only_the_run_has_the_root_of_an_argument(bench: Bench) -> None:
    compiled = bench.compile("tools: {t: {args: {p: {within: ./d}}, allow: {read: '{p}'}}}")
    assert f"{bench.work}/d" in dict(compiled.run_trees)
    assert f"{bench.work}/d" not in dict(compiled.profile("t", None).trees)


def test_a_stored_policy_needs_no_machine(bench: Bench) -> None:
    compiled = bench.compile(SAMPLE + "  pick: {args: {a: {allowed_values: [1, [x], {k: v}]}}}")
    restored = Bound.from_json(json.loads(json.dumps(compiled.bound.to_json())))
    assert restored == compiled.bound
    tables = [profile.tables for profile in compile_policy(restored).profiles()]
    assert tables == [profile.tables for profile in compiled.profiles()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tools: {t: {allow: {read: '{p}'}}}", "could name any file"),
        ("every_tool: {allow: {read: '{p}'}}", "under the `allow` of a tool"),
        ("tools: {t: {forbid: {connect: '{u}'}}}", "under the `allow` of a tool"),
        ("tools: {t: {args: {u: {within: ./a}}, allow: {connect: '{u}'}}}", "within: "),
        ("everywhere: {allow: {read: $HOME/a}}", "not expanded.*write `~`"),
        ("everywhere: {allow: {read: ~nobody-here/a}}", "nobody's home"),
        ("everywhere: {forbid: {exec: {program: a, children: any}}}", "no meaning"),
        ("everywhere: {allow: {read: {path: a, missing: create}}}", "only for a `write`"),
        (json.dumps({"tools": {f"t{n}": {"forbid": {"read": f"/n{n}"}} for n in range(64)}}), "64"),
        (f"everywhere: {{allow: {{connect: {[f'any:{n}' for n in range(4097)]}}}}}", "of 4096"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_bound_is_refused(bench: Bench, text: str, message: str) -> None:
    with pytest.raises(PolicyError, match=rf"^p.yaml:1: .*{message}"):
        bench.compile(text)


def test_names_only_grants_a_listing(bench: Bench) -> None:
    bench.write("docs/a")
    compiled = bench.compile("orchestrator: {allow: {read: [{path: ./docs, names_only: true}]}}")
    assert (bench.allows("read", "docs"), bench.allows("read", "docs/a")) == (True, False)
    assert (f"{bench.work}/docs", landlock.LIST) in compiled.run_trees
    for rules in ("forbid: {read: [%s]}", "allow: {write: [%s]}"):
        with pytest.raises(PolicyError, match="`names_only` is for a `read` grant"):
            bench.compile("orchestrator:\n  " + rules % "{path: ./docs, names_only: true}")
