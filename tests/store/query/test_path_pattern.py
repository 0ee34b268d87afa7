"""`events --path` and `--op`."""

import pytest

from tests.support import records as r
from tests.support.stores import lines

PATHS = ["/w/a.key", "/w/src/b.py", "/w/src/deep/c.py", "/w/src2/d.py", "/w/100%_'é*"]


@pytest.fixture
def listed(layout, writer, command, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to("/w/src")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/w")
    events = [
        *map(r.event, PATHS),
        r.event("/w/old", op="rename", extra={"new_path": "/x/new.key"}),
        r.event(None, op="exit", extra={"exit_code": 0}),
    ]
    writer.append([r.policy(), r.run_start()], events, {})

    def paths(*options):
        done = command("--state-dir", layout.root, "events", "--json", *options)
        assert done.exit_code == 0, done.output
        return [event.get("path") for event in lines(done.stdout)]

    return paths


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("/w/src", PATHS[1:3]),
        ("/w/src/", PATHS[1:3]),
        ("src", PATHS[1:3]),
        ("./link", PATHS[1:3]),
        ("./src", []),
        ("~/src/*.py", PATHS[1:2]),
        ("/w/**/*.py", PATHS[1:4]),
        ("**/deep/*", PATHS[2:3]),
        ("*.key", ["/w/a.key", "/w/old"]),
        ("100%_'é\\*", PATHS[4:]),
        ("/", [*PATHS, "/w/old"]),
    ],
)
def test_patterns(listed, pattern, found):
    assert listed("--path", pattern) == found


def test_filters_hold_together(listed):
    assert listed("--op", "exit", "--op", "rename") == ["/w/old", None]
    assert listed("--op", "read", "--path", "*.key", "--run", "last") == ["/w/a.key"]
    assert listed("--path", "/w/src/*", "--last", "1") == ["/w/src/b.py"]


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [("--op", "wrote", "'write'"), ("--path", "", "empty"), ("--path", "a*" * 17, "wildcards")],
)
def test_bad_input_is_named(filled, command, option, value, cause):
    done = command("--state-dir", filled.root, "events", option, value)
    assert done.exit_code == 2 and option in done.output and cause in done.output
