import queue

import pytest

from agentwatch.daemon.network.own_addresses import AddressWatcher
from tests.support.network import Host

pytestmark = pytest.mark.kernel

LOOPBACK = {"127.0.0.1", "::1"}


def test_addresses_are_reported_at_once_and_on_each_change():
    reports = queue.SimpleQueue()
    with Host() as host:
        host.address("add", "198.51.100.7", prefixlen=32)
        watcher = AddressWatcher(host.netns, reports.put)
        try:
            assert reports.get_nowait() == LOOPBACK | {"198.51.100.7"}
            host.address("add", "2001:db8::7", prefixlen=128)
            assert reports.get(timeout=60) == LOOPBACK | {"198.51.100.7", "2001:db8::7"}
            host.address("del", "198.51.100.7", prefixlen=32)
            assert reports.get(timeout=60) == LOOPBACK | {"2001:db8::7"}
        finally:
            watcher.close()


def test_the_far_end_of_a_point_to_point_link_is_not_ours():
    reports = queue.SimpleQueue()
    with Host() as host:
        host.address("add", "10.8.0.1", local="10.8.0.2", prefixlen=32)
        watcher = AddressWatcher(host.netns, reports.put)
        try:
            assert reports.get_nowait() == LOOPBACK | {"10.8.0.2"}
            host.address("add", "10.9.0.1", local="10.9.0.2", prefixlen=32)
            assert reports.get(timeout=60) == LOOPBACK | {"10.8.0.2", "10.9.0.2"}
        finally:
            watcher.close()
