import pytest

from agentwatch.core.tracing.traceparent import SpanRef, parse

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.mark.parametrize(
    "text", [f"00-{TRACE}-{SPAN}-00", f" 00-{TRACE}-{SPAN}-00\r\n", f"01-{TRACE}-{SPAN}-00-more"]
)
def test_it_is_read_and_written_in_version_0(text):
    assert parse(text) == SpanRef(TRACE, SPAN, "00")
    assert str(parse(text)) == f"00-{TRACE}-{SPAN}-00"


@pytest.mark.parametrize(
    "text",
    [
        *(None, 7, "", f"00-{TRACE}-{SPAN}", f"00-{TRACE}-{SPAN}-01-more", f"ff-{TRACE}-{SPAN}-01"),
        *(f"00-{'0' * 32}-{SPAN}-01", f"00-{TRACE}-{'0' * 16}-01", f"00-{TRACE.upper()}-{SPAN}-01"),
    ],
)
def test_a_malformed_one_is_ignored(text):
    assert parse(text) is None
