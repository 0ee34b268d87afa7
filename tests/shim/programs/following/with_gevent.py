"""gevent, with the standard library patched before or after the shim is loaded."""

import sys

if sys.argv[1] == "after":
    import marks

    marks.call("a0", lambda _: None)

from gevent import monkey

monkey.patch_all()

import subprocess  # noqa: E402
import threading  # noqa: E402
import time  # noqa: E402

import gevent  # noqa: E402
from marks import NONE, call, mark  # noqa: E402


def work(label):
    time.sleep(0.005)
    mark(label, "after-sleep")
    gevent.spawn(mark, label, "spawned").get()
    gevent.spawn_later(0.001, mark, label, "later").get()
    gevent.get_hub().threadpool.apply(mark, (label, "thread-pool"))
    thread = threading.Thread(target=mark, args=(label, "thread"))
    thread.start()
    thread.join()
    subprocess.run(["sh", "-c", f": > marks/{label.rstrip('12')}/{label}.program"], check=True)


calls = [gevent.spawn(call, label, work) for label in ("a1", "b1", "a2")]
gevent.joinall([*calls, gevent.spawn(work, NONE)], raise_error=True)
