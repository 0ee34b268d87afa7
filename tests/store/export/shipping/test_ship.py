import json
import os
import shutil
import signal
import subprocess
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from agentwatch.core.errors import AgentwatchError
from agentwatch.store.evidence import checkpoints
from agentwatch.store.export.shipping import destination
from agentwatch.store.export.shipping.log import Log
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.incidents import handling
from tests.support import records as r
from tests.support.stores import add_run, cli, command, everything, fill_hostile, verified


class Receiver(ThreadingHTTPServer):
    """Answers as `script` says, then with 200. A callable in it runs before a 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.script, self.taken, self.arrivals = [], [], Queue()
        self.reply, self.headers, self.requests = b"{}", {}, []
        self.judge = lambda body: 200

    def bodies(self):
        return [json.loads(body) for _, _, body in self.taken]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        step = self.server.script.pop(0) if self.server.script else self.server.judge(body)
        self.server.requests.append((time.monotonic(), self.headers["Idempotency-Key"], body))
        if step == 200 or callable(step):
            self.server.taken.append((self.path, self.headers, body))
        if callable(step):
            return step()
        self.send_response(step)
        for name, value in self.server.headers.items():
            self.send_header(name, value() if callable(value) else value)
        self.send_header("Content-Length", str(len(self.server.reply)))
        self.end_headers()
        self.wfile.write(self.server.reply)
        self.server.arrivals.put(step)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def log_records(receiver):
    """Each record's attributes, read by OpenTelemetry's own message definitions."""
    found = []
    for _, _, body in receiver.taken:
        (logs,) = json_format.Parse(body, ExportLogsServiceRequest()).resource_logs
        for record in logs.scope_logs[0].log_records:
            values = {
                a.key: getattr(a.value, a.value.WhichOneof("value")) for a in record.attributes
            }
            found.append({**values, "severity": record.severity_text})
    return found


def seqs(layout):
    with Reader(layout) as reader:
        return [entry.seq for entry in Log(reader).entries(0, reader.head())]


def test_otlp_gets_every_record_once_and_in_order(filled, receiver, tmp_path):
    url = f"otlp://{receiver.address}"
    cli(filled, "ship", url, "--header", "Authorization: Bearer a b")
    assert cli(filled, "ship", url).stdout.startswith("0 records")
    add_run(filled, 3)
    cli(filled, "ship", f"http://{receiver.address}/v1/logs")
    found = log_records(receiver)
    assert [record["agentwatch.seq"] for record in found] == seqs(filled)
    events = [x["agentwatch.seq"] for x in found if x["agentwatch.record"] == "event"]
    assert events == [event["seq"] for event in everything(filled)["events"]]
    assert {record["agentwatch.record"] for record in found} == {
        *("policy", "run_start", "run_reload", "run_end", "event"),
        *("call_begin", "approval", "call_end", "checkpoint", "incident_step"),
    }
    assert [x["agentwatch.call_uid"] for x in found if x["severity"] == "ERROR"][:2] == ["uid2"] * 2
    path, headers, _ = receiver.taken[0]
    assert (path, headers["Authorization"]) == ("/v1/logs", "Bearer a b")
    (tmp_path / "kept").write_text("\n".join(x.get("agentwatch.checkpoint", "") for x in found))
    kept = checkpoints.read(str(tmp_path / "kept"))
    assert len(kept) == 3
    verified(filled, kept)


def test_an_outage_loses_and_doubles_nothing(layout, writer, receiver):
    writer.append([r.run_start()], [r.event(f"/f/{n}") for n in range(1200)], {})
    receiver.script = [200, 503, 429, 502, 503]
    assert "answered 503" in cli(layout, "ship", f"otlp://{receiver.address}", status=1).stderr
    cli(layout, "ship", f"otlp://{receiver.address}")
    assert [record["agentwatch.seq"] for record in log_records(receiver)] == seqs(layout)


@pytest.mark.parametrize("scheme", ["otlp", "http"])
def test_after_a_kill_the_unanswered_request_is_repeated_exactly(filled, receiver, scheme):
    url = f"{scheme}://{receiver.address}"
    receiver.script = [lambda: (process.kill(), process.wait())]
    process = subprocess.Popen(command(filled, "ship", url))
    assert process.wait() == -signal.SIGKILL
    add_run(filled, 3)
    cli(filled, "ship", url)
    requests = [(headers["Idempotency-Key"], body) for _, headers, body in receiver.taken]
    assert requests[0] == requests[1]
    assert len(dict(requests)) == len(requests) - 1
    del receiver.taken[0]
    if scheme == "otlp":
        assert [record["agentwatch.seq"] for record in log_records(receiver)] == seqs(filled)
    else:
        assert [alert["incident"] for alert in receiver.bodies()] == ["inc-2", "inc-6", "inc-10"]


def test_following_waits_out_an_outage_and_has_the_destination_to_itself(filled, receiver):
    url = f"http://{receiver.address}/hook"
    receiver.script = [503]
    with subprocess.Popen(command(filled, "ship", "--follow", url)) as process:
        try:
            assert [receiver.arrivals.get(timeout=60) for _ in range(3)] == [503, 200, 200]
            assert "another `agentwatch ship`" in cli(filled, "ship", url, status=2).stderr
            add_run(filled, 3)
            assert receiver.arrivals.get(timeout=60) == 200
        finally:
            process.terminate()
    assert process.returncode == 0
    assert cli(filled, "ship", url).stdout.startswith("0 alerts")
    assert [alert["run"] for alert in receiver.bodies()] == ["run0001", "run0002", "run0003"]


def test_a_breach_alert_says_who_did_what(filled, receiver):
    cli(filled, "ship", f"http://{receiver.address}/hook?token=1")
    alert = receiver.bodies()[0]
    assert alert["breaches"] == everything(filled, run="job1", breaches=True)["events"]
    assert (alert["alert"], alert["count"], alert["call"]) == ("breach", 2, "call_2")
    assert alert["text"] == (
        "agentwatch on box: breach by read_document:"
        " read /home/ann/.ssh/id_rsa (denied), and 1 more [run job1, inc-2]"
    )
    assert (alert["run_name"], alert["incident"]) == ("job1", "inc-2")
    assert receiver.taken[0][0] == "/hook?token=1"


def test_repeats_alert_once_and_what_is_muted_never(layout, writer, receiver):
    def call(no, *paths, **changes):
        breaches = [r.breach(path, call=no) for path in paths]
        writer.append([r.call_begin(no, **changes)], breaches, {})

    writer.append([r.run_start(name="worker")], [], {})
    for no in 1, 2, 3:
        call(no, "/a")
        writer.append([], [r.breach("/a", call=no)], {}, [r.alert(no)])
    call(4, decision="block")
    handling.handle(layout, ["inc-1", "inc-4"], "mute", "ada", None)
    call(5, "/a", "/b")
    for no in 6, 7, 8:
        call(no, decision="block")
    cli(layout, "ship", f"http://{receiver.address}", "--spike", "2/1h")
    assert [alert["text"].removeprefix("agentwatch on box: ") for alert in receiver.bodies()] == [
        "breach by shell: read /a (denied) [run worker, inc-1]",
        "high alert on shell: key sent out: sent id.key [run worker, inc-a1]",
        "breach by shell: read /b (denied), and 1 more [run worker, inc-5]",
    ]


def test_a_crowd_of_waits_is_announced_only_in_part(layout, writer, receiver):
    def wait(run, second):
        time = r.START + second * r.SECOND
        fields = {"run": run, "time": time, "id": f"w{second}", "deadline": time + r.SECOND}
        return "wait", {**fields, "op": "read", "path": "/a"}

    waits = [*(wait(1, second) for second in range(30)), wait(2, 31), wait(1, 100)]
    writer.append([r.run_start(1), r.run_start(2), *waits], [], {})
    cli(layout, "ship", f"http://{receiver.address}")
    alerts = receiver.bodies()
    assert [alert["approval"] for alert in alerts] == [f"w{n}" for n in (*range(10), 31, 100)]
    assert "more are not sent" in alerts[9]["text"]


def test_a_spike_of_blocks_is_one_alert_a_window_across_restarts(layout, writer, receiver):
    seconds = {1: [0, 100, 200, 300, 301], 6: [302, 303, 304, 305], 10: [400, 401, 402]}
    writer.append([r.run_start()], [], {})
    for first, moments in seconds.items():
        for no, second in enumerate(moments, first):
            started = r.START + second * r.SECOND
            fine = r.call_begin(100 + no, started=started)
            writer.append([r.call_begin(no, decision="block", started=started), fine], [], {})
        cli(layout, "ship", f"http://{receiver.address}", "--spike", "3/10s")
    alerts = [(alert["alert"], alert["call"]) for alert in receiver.bodies()]
    assert alerts == [("block_spike", "call_6"), ("block_spike", "call_12")]


def test_hostile_text_arrives_as_text(layout, receiver):
    fill_hostile(layout)
    cli(layout, "ship", f"otlp://{receiver.address}")
    paths = [x["agentwatch.path"] for x in log_records(receiver) if "agentwatch.path" in x]
    assert paths == [event["path"] for event in everything(layout)["events"] if "path" in event]
    receiver.taken.clear()
    cli(layout, "ship", f"http://{receiver.address}", "--spike", "6/1h")
    texts = [alert["text"] for alert in receiver.bodies()]
    assert len(texts) == 9
    assert all(text.isprintable() and "<" not in text for text in texts)


def test_a_refusal_is_an_error_that_shows_no_secret_and_skips_nothing(filled, receiver):
    receiver.script = [401]
    problem = cli(filled, "ship", f"http://ann:s3cret@{receiver.address}/s3cret", status=2).stderr
    assert "answered 401" in problem and "s3cret" not in problem
    assert cli(filled, "ship", f"http://{receiver.address}/s3cret").stdout.startswith("2 alerts")


def test_records_that_a_collector_rejects_are_reported(filled, receiver):
    receiver.reply = b'{"partialSuccess": {"rejectedLogRecords": "3"}}'
    assert "refused 3 records" in cli(filled, "ship", f"otlp://{receiver.address}", status=1).stderr


def many(writer, *odd, count=40):
    """Events, of which those at these places are unlike the others."""
    paths = [f"/{'poison' if n in odd else 'f'}/{n}" for n in range(count)]
    writer.append([r.run_start()], [r.event(path) for path in paths], {})
    return paths


def paths_of(receiver):
    return [x["agentwatch.path"] for x in log_records(receiver) if "agentwatch.path" in x]


@pytest.mark.parametrize("wait", ["2", lambda: formatdate(time.time() + 3, usegmt=True)])
def test_retry_after_is_waited_for(filled, receiver, wait):
    receiver.script, receiver.headers = [429], {"Retry-After": wait}
    cli(filled, "ship", f"otlp://{receiver.address}")
    (first, *request), (second, *again) = receiver.requests
    assert (second - first >= 2, request) == (True, again)


def test_a_long_retry_after_is_left_to_the_next_ship(filled, receiver):
    receiver.script, receiver.headers = [503], {"Retry-After": "900"}
    assert "900 s" in cli(filled, "ship", f"http://{receiver.address}", status=1).stderr
    assert len(receiver.requests) == 1


def test_otlp_never_gets_a_request_again_after_a_500_and_misses_nothing(filled, receiver):
    receiver.script = [500]
    assert "answered 500" in cli(filled, "ship", f"otlp://{receiver.address}", status=1).stderr
    assert len(receiver.requests) == 1
    cli(filled, "ship", f"otlp://{receiver.address}")
    assert len({body for *_, body in receiver.requests}) == len(receiver.requests)
    assert [record["agentwatch.seq"] for record in log_records(receiver)] == seqs(filled)


def test_a_request_that_is_too_large_is_halved_and_a_record_abridged(layout, writer, receiver):
    paths = many(writer, count=200)
    writer.append([r.call_begin(args={"text": "x" * 50_000})], [r.event("/last")], {})
    receiver.judge = lambda body: 413 if len(body) > 20_000 else 200
    assert "long fields cut" in cli(layout, "ship", f"otlp://{receiver.address}").stderr
    assert paths_of(receiver) == [*paths, "/last"]
    assert [x["agentwatch.tool"] for x in log_records(receiver) if "agentwatch.abridged" in x] == [
        "shell"
    ]
    assert len(receiver.requests) - len(receiver.taken) < 10
    assert len({key for _, key, _ in receiver.requests}) == len(receiver.requests)


@pytest.mark.parametrize(("status", "odd"), [(400, (0, 17, 18, 39)), (500, (17,))])
def test_a_bad_record_blocks_no_other(layout, writer, receiver, status, odd):
    paths, url = many(writer, *odd), f"otlp://{receiver.address}"
    receiver.judge = lambda body: status if b"poison" in body else 200
    if status == 500:
        cli(layout, "ship", url, status=1)
    assert cli(layout, "ship", url, status=1).stderr.count("is left out") == len(odd)
    assert paths_of(receiver) == [path for path in paths if "poison" not in path]
    assert cli(layout, "ship", url).stdout.startswith("0 records")


@pytest.mark.parametrize("status", [400, 413, 500])
def test_a_bad_alert_blocks_no_other(filled, receiver, status):
    receiver.judge = lambda body: status if b"run0001" in body else 200
    assert "is left out" in cli(filled, "ship", f"http://{receiver.address}", status=1).stderr
    assert [alert["run"] for alert in receiver.bodies()] == ["run0002"]


@pytest.mark.parametrize(("status", "exit_status"), [(400, 2), (500, 1)])
def test_a_receiver_that_refuses_everything_costs_no_record(filled, receiver, status, exit_status):
    url = f"otlp://{receiver.address}"
    receiver.judge = lambda body: status
    for _ in range(2):
        cli(filled, "ship", url, status=exit_status)
    receiver.judge = lambda body: 200
    cli(filled, "ship", url)
    assert [record["agentwatch.seq"] for record in log_records(receiver)] == seqs(filled)


def test_following_goes_on_in_a_store_that_was_put_back(filled, receiver):
    with subprocess.Popen(command(filled, "ship", "-f", f"http://{receiver.address}")) as process:
        try:
            assert [receiver.arrivals.get(timeout=60) for _ in range(2)] == [200, 200]
            shutil.copy(filled.store, filled.store + ".copy")
            for side in "", "-wal", "-shm":
                os.unlink(filled.store + side)
            os.rename(filled.store + ".copy", filled.store)
            add_run(filled, 3)
            assert receiver.arrivals.get(timeout=60) == 200
        finally:
            process.terminate()
    assert [alert["run"] for alert in receiver.bodies()] == ["run0001", "run0002", "run0003"]


def test_prune_keeps_what_has_not_been_shipped(filled, receiver):
    cli(filled, "ship", f"otlp://{receiver.address}")
    add_run(filled, 3)
    assert "has yet to get them" in cli(filled, "prune", "--older-than", "0s", status=1).stderr
    assert [run["name"] for run in everything(filled)["runs"]] == ["job3"]
    cli(filled, "prune", "--older-than", "0s", "--unshipped")
    assert "were pruned before" in cli(filled, "ship", f"otlp://{receiver.address}").stderr


@pytest.mark.parametrize(
    ("text", "kind", "url"),
    [
        ("clickhouse://u:p@db.test/a/b", "clickhouse", "http://u:p@db.test:8123/a/b"),
        ("clickhouse+https://db.test:443", "clickhouse", "https://db.test"),
        ("otlp://[::1]", "otlp", "http://[::1]:4318/v1/logs"),
        ("https://logs.test/otlp/v1/logs", "otlp", "https://logs.test/otlp/v1/logs"),
        ("https://logs.test/a%20b/v1/logs/?k=1", "otlp", "https://logs.test/a%20b/v1/logs?k=1"),
        ("\ufeff HTTPS://logs.test/v1/logs/\r\n", "otlp", "https://logs.test/v1/logs"),
        ("otlp://logs.test\r", "otlp", "http://logs.test:4318/v1/logs"),
        ("https://chat.test/hook/\r", "webhook", "https://chat.test/hook/"),
        ("webhook+https://chat.test/v1/logs", "webhook", "https://chat.test/v1/logs"),
    ],
)
def test_a_url_names_its_kind(text, kind, url):
    assert destination.parse(text) == destination.Destination(kind, destination.httpx.URL(url))


@pytest.mark.parametrize("text", ["", "a.test", "ftp://a", "otlp://", "http://a:x", "http://a:0"])
def test_other_urls_are_refused(text):
    with pytest.raises(AgentwatchError, match="cannot ship"):
        destination.parse(text)
