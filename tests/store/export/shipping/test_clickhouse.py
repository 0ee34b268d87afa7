"""Against a real server, started here on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import closing

import httpx
import pytest

from agentwatch.core.layout import Layout
from agentwatch.store.evidence import checkpoints
from agentwatch.store.export.shipping import clickhouse, cursor, destination
from agentwatch.store.export.shipping.log import Log
from agentwatch.store.export.shipping.shipper import Shipper
from agentwatch.store.export.shipping.sink import Receipt
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.writer import Writer
from tests.support import records as r
from tests.support.stores import add_run, cli, copy, everything, fill_hostile, verified

SERVER = shutil.which("clickhouse-server", path=os.environ["PATH"] + ":/usr/sbin")
pytestmark = pytest.mark.skipif(not SERVER, reason="needs Debian's clickhouse-server")

CONFIG = """<yandex>
  <logger><level>warning</level><console>1</console></logger>
  <listen_host>127.0.0.1</listen_host><http_port>{port}</http_port>
  <keep_alive_timeout>1</keep_alive_timeout><timezone>UTC</timezone>
  <path>{folder}/data/</path><mark_cache_size>8388608</mark_cache_size>
  <profiles><default/></profiles><quotas><default/></quotas>
  <users><default>
    <password>s3cret</password><networks><ip>127.0.0.1</ip></networks>
    <profile>default</profile><quota>default</quota>
  </default></users>
</yandex>"""


class Server:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.folder, self.address = folder, f"default:s3cret@127.0.0.1:{port}"
        self.client = httpx.Client(trust_env=False)
        (folder / "config.xml").write_text(CONFIG.format(port=port, folder=folder))

    def start(self):
        with open(self.folder / "log", "w") as log:
            arguments = [SERVER, f"--config-file={self.folder}/config.xml"]
            self.process = subprocess.Popen(arguments, cwd=self.folder, stdout=log, stderr=log)
        while True:
            assert self.process.poll() is None, (self.folder / "log").read_text()
            try:
                return self.client.get(f"http://{self.address}/ping")
            except httpx.TransportError:
                time.sleep(0.05)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def rows(self, sql):
        reply = self.client.post(f"http://{self.address}/", content=sql + " FORMAT JSONEachRow")
        assert reply.is_success, reply.text
        return [json.loads(line) for line in reply.content.splitlines()]

    def entries(self, table):
        rows = self.rows(f"SELECT data FROM {table} ORDER BY machine, seq")
        return [json.loads(row["data"]) for row in rows]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("clickhouse"))
    try:
        server.start()
        yield server
    finally:
        server.kill()
        server.client.close()


def entries(layout):
    with Reader(layout) as reader:
        return [entry.to_json() for entry in Log(reader).entries(0, reader.head())]


def test_many_machines_share_a_table_checkpoints_included(server, filled, tmp_path):
    other = Layout(tmp_path / "other")
    with closing(Writer(other)) as writer:
        writer.append([r.run_start(machine="far")], [r.breach()], {}, [r.run_end()])
    for layout in filled, other, filled:
        cli(layout, "ship", f"clickhouse://{server.address}/fleet")
    breaches = server.rows(
        "SELECT machine, toString(count()) AS n, toString(toUnixTimestamp(min(time))) AS first"
        " FROM fleet.agentwatch WHERE verdict = 'breach' GROUP BY machine ORDER BY machine"
    )
    assert [tuple(row.values()) for row in breaches] == [
        ("box", "4", "1767225602"),
        ("far", "1", "1767225602"),
    ]
    shipped = server.entries("fleet.agentwatch")
    for layout in filled, other:
        own = sorted((x for x in shipped if x["store"] == verified(layout).head.store), key=by_seq)
        assert own == entries(layout)
        points = [json.dumps(entry) for entry in own if entry["record"] == "checkpoint"]
        (tmp_path / "kept").write_text("\n".join(points))
        verified(layout, checkpoints.read(str(tmp_path / "kept")))


def by_seq(entry):
    return entry["seq"]


def test_an_insert_whose_answer_was_lost_is_not_repeated(server, filled, monkeypatch):
    monkeypatch.setattr(clickhouse.ClickHouse, "most", 7)
    inserted = []

    class Unlucky(clickhouse.ClickHouse):
        def send(self, parcel):
            super().send(parcel)
            inserted.append(parcel.records)
            if len(inserted) in (1, 3):
                raise destination.Outage("the connection was reset")
            return Receipt()

    place = destination.parse(f"clickhouse://{server.address}/default/lost")
    with (
        Reader(filled) as reader,
        cursor.claimed(filled, place.identity, place.name) as path,
        closing(destination.Connection(place, {})) as connection,
    ):
        assert Shipper(Unlucky(connection, Log(reader)), path, print).run()
    assert sum(inserted) == len(entries(filled))
    assert sorted(server.entries("lost"), key=by_seq) == entries(filled)


def test_it_resumes_after_an_outage_even_without_its_cursor(server, filled):
    url = f"clickhouse://{server.address}/default.outage"
    cli(filled, "ship", url)
    before = len(entries(filled))
    add_run(filled, 3)
    server.kill()
    try:
        assert "cannot reach" in cli(filled, "ship", url, status=1).stderr
    finally:
        server.start()
    shutil.rmtree(cursor.folder(filled))
    assert cli(filled, "ship", url).stdout.startswith(f"{len(entries(filled)) - before} records")
    assert sorted(server.entries("outage"), key=by_seq) == entries(filled)


def test_a_rolled_back_store_is_noticed(server, filled, tmp_path):
    url = f"clickhouse://{server.address}/default/rolled"
    older = copy(filled, tmp_path / "older")
    add_run(filled, 3)
    cli(filled, "ship", url)
    assert "rolled back" in cli(older, "ship", url, status=2).stderr
    for no in 4, 5:
        add_run(older, no)
    assert "rolled back" in cli(older, "ship", url, status=2).stderr


def test_hostile_text_arrives_as_text(server, layout):
    fill_hostile(layout)
    cli(layout, "ship", f"clickhouse://{server.address}/default/hostile")
    rows = server.rows("SELECT tool, path FROM hostile WHERE record = 'event' ORDER BY seq")
    events = everything(layout)["events"]
    assert rows == [{"tool": event["tool"], "path": event.get("path", "")} for event in events]


def test_a_bad_password_or_table_name_is_bad_input(server, filled):
    wrong = server.address.replace("s3cret", "wrong")
    assert "credentials" in cli(filled, "ship", f"clickhouse://{wrong}", status=2).stderr
    assert "letters" in cli(filled, "ship", f"clickhouse://{server.address}/a`b", status=2).stderr
