"""`incidents`, and the listings' ways of narrowing to an incident, a window or a bundle."""

import json
import subprocess
from contextlib import closing

import pytest

from agentwatch.core.layout import Layout
from agentwatch.store.write.writer import Writer
from tests.support import records as r
from tests.support.stores import HOSTILE, add_run, cli, command, fill_hostile, lines, verified


def listed(layout, *arguments, field="id"):
    return [each[field] for each in lines(cli(layout, *arguments, "--json").stdout)]


@pytest.fixture
def retried(layout):
    """One breach in calls 1, 2 and 4, a block in call 3, and an alert from call 3 to call 4."""
    with closing(Writer(layout)) as writer:
        writer.append([r.policy(), r.run_start(name="worker")], [r.event("/start")], {})
        for no in range(1, 5):
            time = r.START + no * r.SECOND
            begin = r.call_begin(no, started=time, decision="block" if no == 3 else "allow")
            made = r.event if no == 3 else r.breach
            writer.append([begin], [made(call=no, time=time)], {}, [r.call_end(no, ended=time)])
        writer.append([r.alert(4, first=time - r.SECOND, last=time, severity="low")], [], {})
    return layout


def test_repeats_take_one_row(retried):
    _, first, *others = cli(retried, "incidents").stdout.splitlines()
    assert first.split()[:4] == ["inc-1", "2026-01-01T00:00:01Z", "high", "open"]
    assert first.endswith("[2 repeats]")
    assert [line.split()[0] for line in others] == ["inc-3", "inc-a1"]
    assert listed(retried, "incidents", "-n", 3) == ["inc-1", "inc-3", "inc-a1"]
    assert listed(retried, "incidents", "inc-2", "--repeats") == ["inc-1", "inc-2", "inc-4"]
    assert listed(retried, "incidents", "--severity", "medium") == ["inc-1", "inc-3"]
    # The first lies outside the window, so a repeat stands for the group.
    since = "--since", "2026-01-01T00:00:02Z"
    assert listed(retried, "incidents", *since) == ["inc-2", "inc-3", "inc-a1"]


def test_an_incident_is_handled_shown_and_accounted_for(retried, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    done = cli(retried, "incidents", "ack", "inc-2", "inc-3", "--why", "on it").stdout
    assert done == "acknowledged inc-2, with 2 others of its group\nacknowledged inc-3\n"
    assert cli(retried, "incidents", "ack", "inc-3").stdout == "inc-3 is acknowledged already\n"
    cli(retried, "incidents", "note", "inc-1", HOSTILE[0])
    cli(retried, "incidents", "close", "inc-3")
    assert listed(retried, "incidents", "--state", "open", "--state", "closed") == [
        *("inc-3", "inc-a1")
    ]
    shown = cli(retried, "incidents", "inc-1").stdout
    for part in "high, acknowledged, 2 repeats", "worker (run0001)", "inc-2, inc-4", "ada: on it":
        assert part in shown
    assert "read    ./.ssh/id_rsa  refused  policy.yaml:9" in shown
    assert shown.replace("\n", "").isprintable()
    assert json.loads(cli(retried, "incidents", "inc-3", "--json").stdout)["state"] == "closed"
    assert listed(retried, "actions", field="action") == ["ack", "ack", "note", "close"]
    assert listed(retried, "actions", "inc-3", field="user") == ["ada", "ada"]
    cli(retried, "incidents", "note", "inc-3", "rotated ghp_" + "a1B2" * 9)
    assert listed(retried, "actions", "-n", 1, field="why") == ["rotated [redacted]"]
    verified(retried)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["inc-9"], "no incident 'inc-9'"),
        (["close", "inc-1", "inc-a7"], "no incident 'inc-a7'"),
        (["note", "inc-1", "--why", " "], "give the note"),
        (["mute", "inc-1", "--why", "x" * 2001], "the limit is 2,000"),
        (["--state", "done"], "'open', 'acknowledged'"),
    ],
)
def test_bad_input_changes_nothing(retried, arguments, message):
    head = verified(retried).head
    assert message in cli(retried, "incidents", *arguments, status=2).stderr
    assert verified(retried).head == head


def test_hostile_text_stays_text_in_an_incidents_details(layout):
    fill_hostile(layout)
    for name in "inc-1", "inc-2", "inc-8":
        assert cli(layout, "incidents", name).stdout.replace("\n", "").isprintable()


def test_following_tells_of_a_group_once_and_again_when_it_is_news(layout, writer):
    writer.append([r.run_start(), r.call_begin(1)], [r.breach(call=1)], {})
    arguments = command(layout, "incidents", "--follow", "--json", "--run", "last")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        assert json.loads(process.stdout.readline())["id"] == "inc-1"
        writer.append([r.call_begin(2), r.call_begin(3)], [r.breach(call=2)], {})
        writer.append([], [r.breach("/other", call=3)], {})
        assert json.loads(process.stdout.readline())["id"] == "inc-3"
        writer.append([], [r.breach("/worse", call=2)], {}, [r.run_end()])
        assert [each["id"] for each in lines(process.stdout.read())] == ["inc-2"]


def test_the_listings_take_an_incident(retried):
    assert listed(retried, "runs", "--incident", "inc-2") == ["run0001"]
    assert listed(retried, "calls", "inc-2") == ["call_2"]
    assert listed(retried, "events", "inc-a1", field="call") == ["call_3", "call_4"]
    assert listed(retried, "events", "inc-2", "--call", "call_1") == []


def test_a_date_is_the_whole_day(filled):
    assert listed(filled, "calls", "--since", "2026-01-02", "--until", "2026-01-02") == [
        f"call_{no}" for no in (5, 6, 7, 8)
    ]
    swapped = cli(filled, "runs", "--since", "2026-01-02", "--until", "2026-01-01")
    assert "is after --until" in swapped.stderr


def test_a_misspelt_tool_gets_a_note(filled):
    done = cli(filled, "calls", "--tool", "read_docment")
    assert (done.stdout, "the nearest is read_document" in done.stderr) == ("", True)
    assert cli(filled, "events", "--tool", "wipe").stderr == ""  # it is known, and did nothing


def test_a_bundle_stands_in_for_the_store_unless_it_was_changed(retried, tmp_path):
    file, elsewhere = tmp_path / "evidence", Layout(tmp_path / "none")
    cli(retried, "incidents", "mute", "inc-1")
    cli(retried, "export", "--bundle", file)
    for arguments in ["incidents"], ["events", "inc-2"], ["actions"], ["incidents", "inc-1"]:
        expected = cli(retried, *arguments).stdout
        assert cli(elsewhere, *arguments, "--bundle", file).stdout == expected
    file.write_bytes(file.read_bytes().replace(b"id_rsa", b"id_foo"))
    refused = cli(elsewhere, "runs", "--bundle", file, status=1)
    assert (refused.stdout, "does not verify" in refused.stderr) == ("", True)
    assert "cannot read the bundle" in cli(retried, "runs", "--bundle", "gone", status=2).stderr


def test_a_second_run_is_bundled_too_or_else_refused(filled, tmp_path):
    add_run(filled, 3)
    cli(filled, "export", "--bundle", tmp_path / "two", "--run", "job1", "--run", "job3")
    assert listed(filled, "runs", "--bundle", tmp_path / "two", field="name") == ["job1", "job3"]
    assert set(listed(filled, "events", "--bundle", tmp_path / "two", field="run")) == {
        *("run0001", "run0003")
    }
    for name in "export", "calls":
        assert "--run" in cli(filled, name, "--run", "job1", "--run", "job3", status=2).stderr


def test_a_gateways_incident_has_no_run_and_works_all_the_same(layout, writer):
    for no in 1, 2:
        writer.append([r.call_begin(no, run=None, decision="block", origin="gateway")], [], {})
    writer.append([r.run_start(), r.call_begin(3)], [r.event(call=3)], {})
    assert "1 other of its group" in cli(layout, "incidents", "mute", "inc-2").stdout
    for arguments in ["incidents"], ["report"], ["replay"], ["calls"]:
        shown = cli(layout, *arguments, "inc-2").stdout
        assert "call_2" in shown and "call_3" not in shown
    assert listed(layout, "runs", "inc-2") == listed(layout, "events", "inc-2") == []
    assert listed(layout, "actions", "inc-2", field="run") == [None]
    verified(layout)
