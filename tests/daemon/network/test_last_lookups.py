import pytest

pytestmark = pytest.mark.kernel

# It goes to the run's own resolver, which refuses it, so nothing leaves the machine.
ASK_AND_EXIT = r"""
import os, socket, sys
query = b"\0\1\1\0\0\1\0\0\0\0\0\0\6leaked\4test\0\0\1\0\1"
is_tcp = sys.argv[1] == "tcp"
with socket.socket(type=socket.SOCK_STREAM if is_tcp else socket.SOCK_DGRAM) as sock:
    sock.connect(("127.0.0.1", 53))
    sock.send(len(query).to_bytes(2, "big") * is_tcp + query)
os._exit(0)
"""


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_a_lookup_just_before_exit_is_on_record_with_a_fresh_daemon(own, transport):
    done = own.python("{version: 1, extends: [builtin:python]}", ASK_AND_EXIT, transport)
    assert [event["host"] for event in own.breaches(op="resolve")] == ["leaked.test"], done.stderr
