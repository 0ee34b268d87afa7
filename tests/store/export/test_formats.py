import csv
import io
import json
from functools import cache

from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from agentwatch.store.export import ocsf
from tests.support import records as r
from tests.support.stores import HOSTILE, cli, everything, fill_hostile, lines


@cache
def published():
    return OcsfJsonSchemaEmbedded(get_ocsf_schema(version=ocsf.VERSION))


@cache
def validator(class_uid, profiles):
    name = published().lookup_class_name_from_uid(class_uid)
    return Draft202012Validator(published().get_class_schema(name, list(profiles)))


def faults(event):
    check = validator(event["class_uid"], tuple(event["metadata"]["profiles"]))
    return [f"{error.json_path}: {error.message[:200]}" for error in check.iter_errors(event)]


def test_json_lines_hold_every_record(filled):
    exported = lines(cli(filled, "export", "--format", "jsonl").stdout)
    expected = [{"record": k[:-1], **x} for k, found in everything(filled).items() for x in found]
    assert exported == expected
    chosen = lines(cli(filled, "export", "--only", "events", "--run", "last", "--breaches").stdout)
    assert [(event["run"], event["verdict"]) for event in chosen] == [("run0002", "breach")] * 2


def test_csv_has_a_row_for_each_event(filled):
    rows = list(csv.DictReader(io.StringIO(cli(filled, "export", "--format", "csv").stdout)))
    events = everything(filled)["events"]
    assert [(int(x["seq"]), x["path"]) for x in rows] == [
        (e["seq"], e.get("path", "")) for e in events
    ]
    assert json.loads(rows[1]["argv"]) == ["ls", "-l"]
    assert json.loads(rows[3]["more"]) == {"exit_code": 0}


def test_no_csv_cell_is_a_formula_or_a_control(layout):
    fill_hostile(layout)
    for kind, found in everything(layout).items():
        text = cli(layout, "export", "--format", "csv", "--only", kind).stdout
        rows = list(csv.reader(io.StringIO(text)))
        assert len(rows) == len(text.splitlines()) == 1 + len(found)
        cells = [cell for row in rows for cell in row]
        assert all(cell.isprintable() for cell in cells)
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
        assert kind == "runs" or any(cell.startswith("'" + HOSTILE[2]) for cell in cells)


def test_ocsf_is_valid_against_the_published_schema(layout, writer):
    r.write_run(writer)
    address = {"address": "::1", "port": 0}
    request = {"method": "POST", "url": "https://a.test/x?y=1", "host": "a.test", "port": 443}
    writer.append(
        [r.call_begin(9, run=None, role=None, origin="gateway", decision="block")],
        [
            *(r.event("/", op=op) for op in ("delete", "link", "mkdir", "attr", "listen")),
            r.event(None, op="listen", extra=address),
            r.event("/run/a.sock", op="connect", program=None, rule=None),
            r.event(None, op="resolve", extra={"host": "example.test"}),
            r.event(None, op="http", extra=request | {"status": 201, "secret": "TOKEN"}),
            r.breach(None, op="http", extra=request | {"method": "PATCH"}),
            r.breach(None, op="tamper", extra={"syscall": "ptrace"}),
            r.breach(None, outcome="killed", prevented=False),
        ],
        {},
    )
    events = lines(cli(layout, "export", "--format", "ocsf").stdout)
    assert [fault for event in events for fault in faults(event)] == []
    assert len({event["metadata"]["uid"] for event in events}) == len(events) == 31
    assert {event["class_uid"] for event in events} == set(ocsf._CLASS_NAMES)
    key = next(e for e in events if e.get("file", {}).get("name") == "id_rsa")
    assert (key["type_uid"], key["disposition_id"], key["time"]) == (100102, 2, 1767225602000)
    assert key["metadata"]["correlation_uid"] == "uid2"
    assert faults({**key, "activity_id": 77})
    assert faults({**key, "file": {"path": "/a"}})


def test_ocsf_has_a_waiting_call_and_an_incidents_state(layout, writer):
    writer.append([r.run_start(), r.call_begin(pending=True), r.alert(severity="low")], [], {})
    cli(layout, "incidents", "close", "inc-a1", "--why", "=1+1")
    _, call, finding = lines(cli(layout, "export", "--format", "ocsf").stdout)
    assert faults(call) == faults(finding) == []
    assert (call["action"], call["action_id"]) == ("Pending", 99)
    assert (finding["severity_id"], finding["status_id"], finding["is_alert"]) == (2, 4, False)
    assert (
        '"close","inc-a1"' in cli(layout, "export", "--format", "csv", "--only", "actions").stdout
    )


def test_hostile_text_leaves_json_and_ocsf_valid_and_inert(layout):
    fill_hostile(layout)
    for form in "jsonl", "ocsf":
        text = cli(layout, "export", "--format", form).stdout
        assert text.isascii() and text.replace("\n", "").isprintable()
        json.dumps(lines(text), ensure_ascii=False).encode("utf-8")
    assert [fault for event in lines(text) for fault in faults(event)] == []
