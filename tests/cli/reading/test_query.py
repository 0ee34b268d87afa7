import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import pytest

from agentwatch.cli.support import meter, store_access, sudo
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records import times
from tests.support import records as r
from tests.support.stores import add_run, cli, command, everything, fill_hostile, lines

KINDS = ["runs", "calls", "events", "incidents"]
NOBODY = 65534


@pytest.mark.parametrize("kind", KINDS)
def test_a_listing_has_one_inert_line_for_each_record(layout, kind):
    fill_hostile(layout)
    expected = everything(layout)[kind]
    text = cli(layout, kind).stdout
    assert len(text.splitlines()) == 1 + len(expected)
    assert text.replace("\n", "").isprintable()
    assert lines(cli(layout, kind, "--json").stdout) == expected


def test_a_breach_shows_its_call_target_fate_and_rule(filled):
    since = "2026-01-02T01:00:02+01:00"
    _, line, _ = cli(filled, "events", "--breaches", "--since", since).stdout.splitlines()
    assert " ".join(line.split()[2:]) == (
        "call_6 read_document 100 read BREACH /home/ann/.ssh/id_rsa (denied; policy.yaml:9)"
    )


def test_an_empty_installation_lists_nothing_and_stays_empty(layout):
    assert cli(layout, "runs", "--json").stdout == ""
    for arguments in ["events", "--run", "last"], ["verify"], ["checkpoint"]:
        assert "there is no store" in cli(layout, *arguments, status=2).stderr
    assert not os.path.exists(layout.root)


@pytest.mark.parametrize("option", ["--run", "--call", "--since"])
def test_a_bad_filter_is_named(filled, option):
    assert "'nonesuch'" in cli(filled, "events", option, "nonesuch", status=2).stderr


def test_following_prints_each_event_once_and_ends_with_the_run(layout, writer):
    writer.append([r.run_start()], [r.event("/0")], {})
    arguments = command(layout, "events", "--follow", "--json", "--run", "last")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        assert json.loads(process.stdout.readline())["path"] == "/0"
        writer.append([r.run_start(2)], [r.event("/other", run=2), r.event("/1")], {})
        assert json.loads(process.stdout.readline())["path"] == "/1"
        writer.append([], [r.event("/2")], {}, [r.run_end()])
        assert [event["path"] for event in lines(process.stdout.read())] == ["/2"]
    assert process.returncode == 0


def test_following_waits_for_the_first_run(layout):
    arguments = command(layout, "incidents", "--follow", "--json")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            r.fill(layout)
            assert [json.loads(process.stdout.readline())["id"] for _ in "12"] == ["inc-2", "inc-3"]
        finally:
            process.send_signal(signal.SIGTERM)


def test_json_listings_import_nothing_heavy(filled):
    arguments = [sys.executable, "-X", "importtime", *command(filled, "events", "--json")[1:]]
    imported = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "agentwatch.store.query.reader" in imported
    assert not [name for name in ("rich", "cryptography", "pydantic", "httpx") if name in imported]


@contextmanager
def as_user(uid):
    before = os.getresuid()
    os.setresuid(uid, uid, 0)
    try:
        yield
    finally:
        os.setresuid(*before)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to become another user")
def test_sudo_is_used_only_where_the_store_is_closed(monkeypatch):
    def ask_for_root():
        raise AgentwatchError("sudo")

    monkeypatch.setattr(sudo, "ensure_root", ask_for_root)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        layout = Layout(folder)
        r.fill(layout)
        for path in folder, layout.store:
            with as_user(NOBODY), pytest.raises(AgentwatchError, match="sudo"):
                store_access.ensure_readable(layout)
            os.chmod(path, 0o755)
        with as_user(NOBODY), store_access.reading(layout) as reader:
            assert len(list(reader.events())) == 9
            with as_user(0):
                add_run(layout, 2)
            assert len(list(reader.events())) == 18


def test_only_a_long_job_shows_progress(monkeypatch, capsys):
    clock = iter([0, 0.5, 1.5, 2, 7])
    monkeypatch.setattr(meter, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with meter.Meter() as progress:
        for done in 1, 2, 3, 4:
            progress("verifying", done, 8)
    assert capsys.readouterr().err == "verifying: 25%\nverifying: 50%\n"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("2026-01-01", "2026-01-01T00:00:00.000000Z"),
        ("2026-01-01t00:00:00.5z", "2026-01-01T00:00:00.500000Z"),
        ("2026-01-01T02:00:00.123456789+02:00", "2026-01-01T00:00:00.123456Z"),
    ],
)
def test_times_are_rfc_3339(text, shown):
    assert times.show(times.parse(text)) == shown
