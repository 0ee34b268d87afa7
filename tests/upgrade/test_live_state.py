"""The bound policy, the live-run file and the journal that the first release left."""

import dataclasses
import json
from contextlib import closing
from pathlib import Path

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state import saved
from agentwatch.policy import bound as classes
from agentwatch.policy.bound import Bound
from agentwatch.store.write.writer import Writer
from tests.support.stores import sql, verified


@pytest.fixture
def live(samples):
    return Layout(samples / "live")


@pytest.fixture
def stored_policy(live):
    with closing(Writer(live)) as writer:
        (run,) = writer.open_runs()
    return run["bound"]


def assert_holds(value, expected):
    """`expected` is JSON with the fields that the release had. Later ones may add more."""
    if isinstance(expected, dict):
        for name, each in expected.items():
            assert_holds(value[name] if isinstance(value, dict) else getattr(value, name), each)
    elif isinstance(expected, list):
        for pair in zip(value, expected, strict=True):
            assert_holds(*pair)
    else:
        assert (value, type(value)) == (expected, type(expected))


def test_a_bound_policy_of_format_1_has_every_field_in_its_place(samples, stored_policy):
    assert stored_policy["format"] == 1
    bound = Bound.from_json(stored_policy)
    assert_holds(bound, json.loads((samples / "bound.json").read_text()))
    assert Bound.from_json(json.loads(json.dumps(bound.to_json()))) == bound


def test_fields_are_stored_by_name_unless_at_their_default(stored_policy):
    stored = Bound.from_json(stored_policy).to_json()
    check = stored["tools"]["export"]["scope"]["checks"][0]
    assert check == {"rule": check["rule"], "argument": "days", "constrain": True, "max": 90}


def test_the_defaults_that_stored_policies_rely_on_stay():
    """To change one, add a migration that writes the old default into older policies."""
    for kind, defaults in {
        classes.FileRule: {"roots excepts": (), "args": None, "children listing": False},
        classes.BoundCheck: {
            "required max_length min max pattern allowed_values within paths": None,
            "constrain url": False,
        },
        classes.BoundScope: {
            "files network drop_env arguments checks when": (),
            "approval": None,
            "log": False,
        },
    }.items():
        for names, default in defaults.items():
            assert {kind._field_defaults[name] for name in names.split()} == {default}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "format 99.*upgrade agentwatch"),
        ({"format": None}, "damaged"),
        ({"tools": 3}, "damaged"),
        ({"everywhere": {}}, "damaged"),
        ({"everywhere": {"where": "", "later": 1}}, "`later`.*upgrade agentwatch"),
    ],
)
def test_a_policy_that_cannot_be_read_whole_is_refused(stored_policy, change, message):
    with pytest.raises(AgentwatchError, match=message):
        Bound.from_json(Bound.from_json(stored_policy).to_json() | change)


def test_a_live_run_file_of_format_1_is_restored_and_saved_anew(live, stored_policy):
    (old,) = saved.saved_runs(live)
    run = saved.restore(old)
    assert run.policy.compiled.bound == Bound.from_json(stored_policy)
    assert (run.labels, run.init) == (["wrote"], old["init"])
    assert run.trees == [tuple(tree) for tree in old["trees"]]
    known = sorted(run.policy.known.values(), key=lambda file: file.path)
    assert [Path(file.path).name for file in known] == ["after.key", "before.key"]
    order = ("path", "device", "inode", "generation", "read", "write", "exec")
    assert [[getattr(f, name) for name in order] for f in known] == sorted(old["generations"][0][2])

    saved.save(live, run)
    (new,) = saved.saved_runs(live)
    assert dataclasses.asdict(known[0]) in new["generations"][0]["known"]
    again = saved.restore(new)
    assert (again.trees, again.policy.known) == (run.trees, run.policy.known)
    assert again.policy.compiled.bound == run.policy.compiled.bound
    with pytest.raises(AgentwatchError, match=f"run {run.id} has format 99"):
        saved.restore(new | {"format": 99})


def test_what_the_journal_was_left_with_is_stored(any_release, live):
    with closing(Writer(live)) as writer:
        with closing(Journal(live.journal, writer.position)) as journal:
            begin = journal.waiting[0].fields
            journal.add("call_end", {"no": begin["no"], "ended": begin["started"] + 1})
        with closing(Journal(live.journal, writer.position)) as journal:
            assert [entry.kind for entry in journal.waiting] == [
                "call_begin",
                "resolve",
                "call_end",
            ]
        writer.migrate()
        writer.append([(e.kind, e.fields) for e in journal.waiting if e.kind != "resolve"], [], {})
    found = sql(live.store, "SELECT id, ended IS NOT NULL FROM calls WHERE uid = ?", begin["uid"])
    assert found == [("open", 1)]
    verified(live)


def test_a_journal_of_a_newer_format_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "journal"
    path.write_text('{"format":99}\n')
    with pytest.raises(AgentwatchError, match=r"journal has format 99.*upgrade agentwatch"):
        Journal(str(path), lambda name: 0)
    assert path.read_text() == '{"format":99}\n'
