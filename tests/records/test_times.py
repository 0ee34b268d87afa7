import time

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.records import times


@pytest.mark.parametrize(
    "text, first, last",
    [
        ("2026-12-29", "2026-12-29T00:00:00.000000Z", "2026-12-29T23:59:59.999999Z"),
        ("2026-12-29T07", "2026-12-29T07:00:00.000000Z", "2026-12-29T07:59:59.999999Z"),
        ("2026-12-29 07:30+02:00", "2026-12-29T05:30:00.000000Z", "2026-12-29T05:30:59.999999Z"),
        ("2026-12-29 07:30:20 UTC", "2026-12-29T07:30:20.000000Z", "2026-12-29T07:30:20.999999Z"),
        ("2026-12-29T07:30:20.123456Z", *["2026-12-29T07:30:20.123456Z"] * 2),
        ("01:30:20", "TODAYT01:30:20.000000Z", "TODAYT01:30:20.999999Z"),
        ("01:30:20.123", "TODAYT01:30:20.123000Z", "TODAYT01:30:20.123999Z"),
        ("9:05", "TODAYT09:05:00.000000Z", "TODAYT09:05:59.999999Z"),
    ],
)
def test_a_time_names_a_whole_day_minute_or_second(monkeypatch, text, first, last):
    monkeypatch.setattr(time, "time_ns", lambda: times.SECOND * 86400 * 365)
    found = times.show(times.parse(text)), times.show(times.parse_end(text))
    assert found == (first.replace("TODAY", "1971-01-01"), last.replace("TODAY", "1971-01-01"))


@pytest.mark.parametrize("text", ["25:00", "1:2", "", "yesterday", "2026-02-30", "12:30:61"])
def test_what_is_no_time_is_named(text):
    with pytest.raises(AgentwatchError, match=repr(text)):
        times.parse_end(text)
