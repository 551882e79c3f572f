"""How the cost of compiling grows with ten times the stages or terms: `python benchmarks/scaling.py [REGEX]`.

Each figure is taken in a forked process: its CPU time, and how far its peak memory rose. The fastest round counts.
"""

import functools
import multiprocessing
import operator
import os
import re
import resource
import sys
import tempfile
import time

import treadle
from treadle import te

SIZE, LENGTH = 32, 4096


def elementwise(count):
    source = last = te.placeholder((SIZE,), name="A")
    for at in range(count):
        last = te.compute((SIZE,), lambda i: last[i] * 0.5 + at, f"s{at}")
    return [source, last]


def stencils(count):
    source = last = te.placeholder((LENGTH,), name="A")
    for at in range(count):
        last = te.compute((last.shape[0] - 2,), lambda i: (last[i] + last[i + 1] + last[i + 2]) * 0.25, f"s{at}")
    return [source, last]


def reductions(count):
    source = last = te.placeholder((SIZE, SIZE), name="A")
    for at in range(count):
        k = te.reduce_axis((0, SIZE), "k")
        last = te.compute((SIZE, SIZE), lambda i, j: te.sum(last[i, k] * source[k, j], axis=k), f"s{at}")
    return [source, last]


def diamonds(count):
    source = last = te.placeholder((SIZE,), name="A")
    for at in range(count // 2):
        branch = te.compute((SIZE,), lambda i: last[i] * -0.01, f"branch{at}")
        last = te.compute((SIZE,), lambda i: last[i] + branch[i], f"join{at}")
    return [source, last]


def _folded(step, count):
    source = te.placeholder((SIZE + count,), name="A")
    return [source, te.compute((SIZE,), lambda i: functools.reduce(step, (source[i + at] for at in range(count))))]


def sums(count):
    return _folded(operator.add, count)


def maxima(count):
    return _folded(te.max, count)


def selects(count):
    return _folded(lambda rest, term: treadle.tir.Select(term > 0.9, term, rest), count)


def _plain(tensors):
    return te.create_schedule(tensors[-1].op), tensors


WORKLOADS = {
    **dict.fromkeys((elementwise, stencils, reductions, diamonds), (30, 300)),
    **dict.fromkeys((sums, maxima, selects), (500, 5000)),
}
WAYS = {
    "compile": lambda tensors: treadle.compile(tensors).module.entry_func,
    "build": lambda tensors: treadle.build(*_plain(tensors)).entry_func,
    "export_c": lambda tensors: treadle.export_c(*_plain(tensors)),
    "lower": lambda tensors: str(treadle.lower(*_plain(tensors))),
}


def _usage():
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _cost(define, way, count):
    with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"]:
        WAYS[way](define(2))
        before = _usage()
        WAYS[way](define(count))
        return tuple(map(operator.sub, _usage(), before))


def report(rounds=3, only=""):
    import treadle.planner.cpu.space  # noqa: F401

    rows = [(define, way) for define in WORKLOADS for way in WAYS if re.search(only, f"{define.__name__} {way}")]
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0)), maxtasksperchild=1) as pool:
        jobs = [(*row, count) for row in rows for count in WORKLOADS[row[0]]]
        costs = [{job: pool.apply_async(_cost, job) for job in jobs} for _ in range(rounds)]
        for define, way in rows:
            few, many = WORKLOADS[define]
            (short, low), (long, high) = (min(own[define, way, n].get() for own in costs) for n in (few, many))
            print(
                f"  {define.__name__:12}{way:9}{few:4} to {many:4}: {short:5.2f} to {long:5.2f} s "
                f"({long / short:4.1f}×), {low:3.0f} to {high:3.0f} MB more",
                flush=True,
            )


if __name__ == "__main__":
    report(only="".join(sys.argv[1:]))
