import json
import os
import subprocess

import pytest

from agentwatch.policy.binding.bind import bind
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.bound import Bound
from agentwatch.policy.language.load import load_text
from agentwatch.policy.mistakes import PolicyError
from agentwatch.policy.undo_rules import UndoRules


def bound(text="{}", cwd="/srv/app", home="/home/ada", **environment):
    machine = Machine(str(cwd), home=home, environment=environment)
    return bind(load_text(text, "p.yaml", str(cwd)), machine)


def skipped(rules, paths):
    return " ".join(path for path in paths.split() if rules.skips(os.fsencode(path)))


def test_undo_is_on_unless_the_policy_says_no():
    assert bound().undo[:2] == bound("undo: yes").undo[:2] == (2 << 30, 7 * 86400)
    assert bound("undo: {max_size: 1.5 MB, keep_for: 2h}").undo[:2] == (1_500_000, 7200)
    assert bound('{"undo": {"max_size": 4096, "keep_for": 60}}').undo[:2] == (4096, 60)
    assert bound("undo: false").undo is bound("Undo: Off").undo is None


@pytest.mark.parametrize("text", ["undo: false", "undo: true", "undo: {max_size: 1KiB, skip: a}"])
def test_it_survives_being_shown_and_stored(text):
    document, first = load_text(text, "p.yaml", "/"), bound(text)
    assert load_text(document.text, "p.yaml", "/").text == document.text
    assert bound(document.text).undo == first.undo
    assert Bound.from_json(json.loads(json.dumps(first.to_json()))) == first
    if first.undo:
        assert UndoRules.from_json(json.loads(json.dumps(first.undo.to_json()))) == first.undo


def test_a_policy_stored_without_it_has_it_off():
    stored = bound().to_json()
    del stored["undo"]
    assert Bound.from_json(stored).undo is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("undo: maybe", "p.yaml:2: undo: write true, false, or settings"),
        ("undo: [a]", "p.yaml:2: undo: write true, false, or settings"),
        ("undo:\n  max_size: big", "p.yaml:3: undo.max_size: 'big' is not a size"),
        ("undo:\n  max_size: 0", "p.yaml:3: undo.max_size"),
        ("undo:\n  keep_for: soon", "p.yaml:3: undo.keep_for: 'soon' is not a duration"),
        ("undo:\n  maxsize: 1", "p.yaml:3: .*did you mean `max_size`"),
        ('undo:\n  skip: ["{path}"]', "p.yaml:3: .*an argument cannot name"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(PolicyError, match=message):
        bound("version: 1\n" + text)


def test_a_base_keeps_it_on_and_skips_add_up(tmp_path):
    (tmp_path / "on.yaml").write_text("undo: {max_size: 1MB, keep_for: 1d, skip: /a}")
    (tmp_path / "off.yaml").write_text("undo: false")
    both = bound("{extends: on.yaml, undo: {max_size: 2MB, skip: /b}}", tmp_path).undo
    assert (both[:2], skipped(both, "/a /b /c")) == ((2_000_000, 86400), "/a /b")
    refused = bound("{extends: on.yaml, undo: false}", tmp_path)
    assert refused.undo.max_size == 1_000_000
    assert refused.warnings == ["p.yaml:1: `undo: false` has no effect; a base turns it on"]
    assert bound("extends: off.yaml", tmp_path).undo is None
    assert bound("{extends: off.yaml, undo: true}", tmp_path).undo is not None


def test_caches_and_temporary_folders_are_skipped():
    scratch = (
        "/tmp/a /var/tmp/a /dev/shm/a /run/agentwatch/tmp/a /home/ada/.cache/pip /home/ada/.npm/a"
        " /scratch/a /caches/a"
    )
    rules = bound(TMPDIR="/scratch", XDG_CACHE_HOME="/caches").undo
    assert skipped(rules, scratch + " /tmp2 /home/ada/.npmrc /srv/app/.cache/a") == scratch
    assert not bound(TMPDIR="/home/ada").undo.skips(b"/home/ada/notes")


def test_package_caches_are_skipped_and_what_lies_beside_them_is_not():
    caches = (
        "/home/ada/.cargo/registry/a /home/ada/.cargo/.global-cache /home/ada/go/pkg/mod/a"
        " /home/ada/.m2/repository/a /home/ada/.gradle/caches/a /modules/a"
    )
    others = " /home/ada/.cargo/bin/a /home/ada/go/src/a /home/ada/.m2/settings.xml /srv/app/out/a"
    rules = bound(GOMODCACHE="/modules", CARGO_TARGET_DIR="/srv/app/out").undo
    assert skipped(rules, caches + others) == caches


def test_the_working_folder_is_kept_wherever_it_lies():
    rules = bound(cwd="/tmp/a/w*", home="/tmp/a/w*/home", TMPDIR="/tmp/a/w*/tmp").undo
    kept = "/tmp/a /tmp/a/w* /tmp/a/w*/x /tmp/a/w*/tmp/x /tmp/a/w*/home/.cache/x"
    assert skipped(rules, kept + " /tmp/a/wx /tmp/a/w*2") == "/tmp/a/wx /tmp/a/w*2"
    assert skipped(bound(cwd="/tmp").undo, "/tmp/a /var/tmp/a") == "/var/tmp/a"
    assert not bound(cwd="/home/ada/.cache/w").undo.skips(b"/home/ada/.cache/w/\xff\n")
    for cwd in ("/home/ada", "/"):
        paths = "/home/ada/.cache/a /tmp/a"
        assert skipped(bound(cwd=cwd).undo, paths + " /home/ada/a") == paths


def test_its_repository_is_kept_too(tmp_path):
    git = "git -c user.name=a -c user.email=a@example.com"
    script = f"git init -q main; cd main; {git} commit -qm a --allow-empty; git worktree add ../w"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "w/src").mkdir()
    rules = bound(cwd=tmp_path / "w/src", TMPDIR=str(tmp_path)).undo
    names = ("w/README", "main/.git/objects/a", "main/.git/worktrees/w/HEAD", "other")
    assert [name for name in names if rules.skips(bytes(tmp_path / name))] == ["other"]


def test_the_policy_can_skip_parts_of_the_working_folder(tmp_path):
    rules = bound(r'undo: {skip: [./build/, "**/node_modules", "*.log", ~/big, a\xff]}').undo
    paths = "/srv/app/build /srv/app/build/a /x/node_modules/a /srv/app/a.log /home/ada/big/a"
    assert skipped(rules, paths + " /srv/app/builder /srv/app/d/a.log /srv/app") == paths
    assert rules.skips(b"/srv/app/a\xff/b")
    (tmp_path / "build").symlink_to("src")
    assert not bound("undo: {skip: build}", tmp_path).undo.skips(bytes(tmp_path / "src/a"))
