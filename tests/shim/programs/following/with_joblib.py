"""joblib, whose workers serve one call after another."""

from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor
from marks import each, mark


def with_an_initializer(label):
    pool = get_reusable_executor(1, initializer=mark, initargs=(label, "initializer"))
    pool.submit(mark, label, "executor").result()


each(with_an_initializer, ["a1"])
get_reusable_executor().shutdown()
each(lambda label: Parallel(2)([delayed(mark)(label, "parallel")]))
