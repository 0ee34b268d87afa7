"""The JSON form of records: which fields are absent, which are null, and the way back."""

import dataclasses

import pytest

from agentwatch.records.base import Record
from agentwatch.records.event import Event
from agentwatch.store.query.reader import Reader
from tests.support import records, stores
from tests.support.typed_records import a_call, a_run, an_event


@pytest.mark.parametrize("record", [a_run(), a_call(), an_event()], ids=lambda record: record.kind)
def test_only_sparse_fields_are_left_out(record):
    names = {field.name for field in dataclasses.fields(record)} - {"more"}
    assert names - record.to_json().keys() == record.sparse


@pytest.mark.parametrize("name", sorted(Event.sparse))
def test_the_quick_form_of_an_event_forgets_no_field(name):
    value = True if getattr(an_event(), name) is False else 0
    event = an_event(**{"path": "/a", "path_resolved": True, name: value})
    assert list(event.to_json().items()) == list(Record.to_json(event).items())
    assert name in event.to_json()


def test_a_path_always_comes_with_path_resolved():
    assert an_event(path="/a").to_json()["path_resolved"] is None


def test_stored_records_survive_json(layout):
    stores.fill_hostile(layout)
    stores.add_run(layout, 20)
    with Reader(layout) as reader:
        for record in (*reader.runs(), *reader.calls(), *reader.events(), *reader.incidents()):
            assert type(record).from_json(record.to_json()) == record


def test_exact_values_and_unknown_fields_are_kept(writer, reader):
    writer.append([], [records.event("/\udcff", extra={"argv": ["\udcfe"], "later": 1})], {})
    (event,) = reader.events()
    assert (event.path, event.to_json()["later"]) == ("/\\xff", 1)
    exact = event.exact()
    assert (exact.path, exact.argv, exact.more) == ("/\udcff", ["\udcfe"], {"later": 1})
