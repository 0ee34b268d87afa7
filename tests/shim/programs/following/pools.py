"""Processes and pools, by the start method that is given."""

import functools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from marks import NONE, each, mark

context = multiprocessing.get_context(sys.argv[1])


def own(label):
    process = context.Process(target=mark, args=(label, "process"))
    process.start()
    process.join()
    with ProcessPoolExecutor(1, context, mark, (label, "own-initializer")) as pool:
        pool.submit(mark, label, "own-executor").result()


def use(label, executor, pool, kind):
    executor.submit(mark, label, f"{kind}-executor").result()
    callback = lambda _: mark(label, f"{kind}-callback")  # noqa: E731
    pool.starmap_async(mark, [(label, f"{kind}-pool")], callback=callback).get()


def pools(label, kind):
    started = {"initializer": mark, "initargs": (label, f"{kind}-initializer")}
    return ProcessPoolExecutor(1, context, **started), context.Pool(1, **started), kind


def close(executor, pool, _):
    executor.shutdown()
    pool.close()
    pool.join()


if __name__ == "__main__":
    each(own, ("a1", "b1"))

    shared = pools(NONE, "shared")  # the executor's worker is started by its first user
    each(lambda label: use(label, *shared))
    close(*shared)

    lazy = functools.cache(lambda: pools("a3", "lazy"))  # a4 runs the initializer again
    each(lambda label: use(label, *lazy()), ("a3", "a4", "b3", NONE))
    close(*lazy())
