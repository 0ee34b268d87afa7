"""Initializers of thread pools, and signal handlers."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

from marks import NONE, call, each, mark

local = threading.local()


def initialize(label, way):
    mark(label, way)
    local.state = "kept"


def work(label, way):
    assert local.state == "kept"
    mark(label, way)


def own(label):
    with ThreadPoolExecutor(2, initializer=initialize, initargs=(label, "initializer")) as pool:
        pool.submit(work, label, "own").result()


each(own)

shared = ThreadPoolExecutor(2, initializer=initialize, initargs=(NONE, "shared-initializer"))
each(lambda label: shared.submit(work, label, "shared").result())
with ThreadPool(1, initialize, (NONE, "older-initializer")) as older:
    each(lambda label: older.apply(work, (label, "older")))

ways = iter(["handler", "restored-handler"])
signal.signal(signal.SIGUSR1, lambda *_: mark(NONE, next(ways)))


def interrupted(label):
    signal.raise_signal(signal.SIGUSR1)
    mark(label, "after-handler")
    found = signal.signal(signal.SIGUSR1, lambda *_: mark(label, "own-handler"))
    call("b1", lambda _: signal.raise_signal(signal.SIGUSR1))
    signal.signal(signal.SIGUSR1, found)


call("a1", interrupted)
call("b2", lambda _: signal.raise_signal(signal.SIGUSR1))
