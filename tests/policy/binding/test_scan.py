import os

from agentwatch.policy import kill_only
from agentwatch.policy.binding import scan
from tests.support.policies import Bench


def masks(bench: Bench, text: str) -> dict[str, str]:
    found = scan.scan(bench.compile(text).bound)
    assert not found.exhausted
    return {os.path.relpath(path, bench.work): kind for path, kind in found.masks}


def test_run_wide_forbids_are_masked(bench: Bench) -> None:
    for name in ("keys/a/b", "frozen/a", "frozen/c.pem", "x/a.pem", "x/cacert.pem", "both", "one"):
        bench.write(name)
    found = masks(
        bench,
        """
        everywhere:
          forbid:
            read: [./keys, ./missing, {path: "**/*.pem", except: "**/cacert.pem"}]
            write: ./frozen
        orchestrator: {forbid: {read: ./both}}
        every_tool: {forbid: {read: [./both, ./one]}}
        """,
    )
    hidden = dict.fromkeys(("keys", "x/a.pem", "frozen/c.pem", "both"), "hide")
    assert found == {**hidden, "frozen": "readonly"}


def test_a_mask_never_covers_an_exception(bench: Bench) -> None:
    for name in ("keys/secret", "keys/known", "named.pem/inner"):
        bench.write(name)
    text = "everywhere: {forbid: {read: [{path: ./keys, except: ./keys/known}, './*.pem']}}"
    assert masks(bench, text) == {"keys/secret": "hide"}


def test_other_hard_links_are_masked_and_symlinks_are_not_followed(bench: Bench) -> None:
    (bench.home / "keys").mkdir()
    (bench.home / "keys/id").touch()
    os.link(bench.home / "keys/id", bench.work / "copy")
    (bench.home / "keys/link").symlink_to(bench.write("public"))
    found = masks(bench, "everywhere: {forbid: {read: ~/keys}}")
    assert found == {"../home/keys": "hide", "copy": "hide"}


def test_a_file_is_known_with_the_scopes_that_forbid_it(bench: Bench) -> None:
    path = bench.write("a/.env")
    compiled = bench.compile("""
        tools: {a: {forbid: {read: "**/.env"}}, b: {forbid: {write: ./a/.env}}, c: {}}
    """)
    found = scan.scan(compiled.bound)
    (known,) = found.known
    assert (known.path, known.inode, found.masks) == (str(path), path.stat().st_ino, [])
    scopes = [compiled.profile(tool, None).tables.scopes for tool in "abc"]
    assert [bool(known.read & scope) for scope in scopes] == [True, False, False]
    assert [bool(known.write & scope) for scope in scopes] == [True, True, False]


def test_a_spent_budget_is_reported_and_still_masks_named_paths(bench: Bench) -> None:
    for number in range(20):
        bench.write(f"keys/{number}")
    found = scan.scan(bench.compile("everywhere: {forbid: {read: ./keys}}").bound, entries=5)
    assert (found.exhausted, found.masks) == (True, [(f"{bench.work}/keys", "hide")])


def test_a_glance_gives_each_kind_of_rule_its_own_budget(bench: Bench) -> None:
    for number in range(scan.GLANCE_ENTRIES + 1):
        bench.write(f"keys/{number}")
    near, _ = bench.write("a.pem"), bench.write("keys/deep/er/b.pem")
    bound = bench.compile("everywhere: {forbid: {read: [./keys, '**/*.pem']}}").bound
    found = scan.glance(bound)
    assert found.exhausted and len(found.known) < len(scan.scan(bound).known)
    assert found.masks == [(str(near), "hide"), (f"{bench.work}/keys", "hide")]


def test_rules_that_can_only_be_killed_for_are_listed(bench: Bench) -> None:
    bench.write("there")
    compiled = bench.compile("""
        everywhere:
          allow: {write: .}
          forbid:
            exec: curl
            read:
              - ./there
              - /n/outside-every-grant
              - ./later
              - "**/*.pem"
        tools:
          t:
            forbid: {write: ./own}
            allow:
              read: ~/*.txt
              write: ~/missing
    """)
    lines = kill_only.kill_only(compiled, scan.scan(compiled.bound))
    assert sorted(int(line.split(":")[1]) for line in lines) == [8, 9, 12, 14, 15]
