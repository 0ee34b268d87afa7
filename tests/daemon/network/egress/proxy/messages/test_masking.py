import base64
import gzip
import itertools
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.daemon.network.egress.proxy.messages.masking import ReplyMask, Unpacker
from agentwatch.daemon.state.secret_values import HeldSecret

VALUE = 'ssk-s/ecr"et+0123456789abcdefghijklm'
SECRET = HeldSecret("TOKEN", "placeholder", VALUE)
CUTS = st.lists(st.integers(0, 150))


def masked(data, cuts):
    mask, edges = ReplyMask([SECRET]), [0, *sorted(cuts), None]
    pieces = [mask.feed(data[a:b]) for a, b in itertools.pairwise(edges)]
    return b"".join(pieces) + mask.rest()


@pytest.mark.parametrize("form", [VALUE, quote(VALUE, safe=""), json.dumps(VALUE)[1:-1]])
@given(cuts=CUTS)
def test_a_value_is_masked_wherever_the_stream_is_cut(form, cuts):
    data = f"ss{form}{form} and ssk-".encode()
    result = masked(data, cuts)
    assert len(result) == len(data) and result.endswith(b"* and ssk-")
    assert form[:8].encode() not in result and result.count(b"*") >= 2 * (len(form) - 7)


@pytest.mark.parametrize("user", ["a", "ad", "ada"])
def test_basic_credentials_are_masked(user):
    assert masked(base64.b64encode(f"{user}:{VALUE}".encode()), []).count(b"*") >= len(VALUE)


@given(st.lists(st.sampled_from(["s", "ssk-", VALUE[:20], " ", "%"])), CUTS)
def test_other_text_passes_unchanged(words, cuts):
    data = "".join(words).encode()
    assert masked(data, cuts) == data


def test_a_stream_does_not_stall_on_a_letter_that_could_start_a_value():
    assert ReplyMask([SECRET]).feed(b"many words") == b"many words"


def test_a_compressed_reply_is_unpacked_in_small_pieces():
    pieces = list(Unpacker().feed(gzip.compress(bytes(5 << 20)) + gzip.compress(b"end")))
    assert b"".join(pieces) == bytes(5 << 20) + b"end" and max(map(len, pieces)) <= 1 << 18
