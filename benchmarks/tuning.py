"""The tuner's own speed, and what ten seconds of it gain over `compile`."""

import os
import statistics
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import treadle
from treadle import te

SECONDS = 10


def matmul(m, k, n):
    a, b, r = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B"), te.reduce_axis((0, k), "k")
    return [a, b, te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), "C")]


def report(_rounds):
    for m, k, n in ((256, 256, 256), (1024, 1024, 1024), (100, 200, 500)):
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TREADLE_CACHE_DIR=folder):
            plain, log, began = treadle.compile(matmul(m, k, n)), Path(folder, "log"), time.perf_counter()
            tuned = treadle.tune(matmul(m, k, n), seconds=SECONDS, log=log, verbose=False)
            took, trials = time.perf_counter() - began, int(tuned.explain().split("Tuned in ")[1].split()[0])
        arrays = [np.ones(shape, "float32") for shape in ((m, k), (k, n), (m, n))]
        rounds = [[timeit.timeit(partial(f, *arrays), number=2) / 2 for f in (plain, tuned)] for _ in range(40)]
        print(
            f"  {m}×{k}×{n}: {took:.1f} s of {SECONDS}, {trials / took:.1f} trials/s, "
            f"{min(new for _, new in rounds) * 1e3:.3f} ms, "
            f"{statistics.median(old / new for old, new in rounds):.2f}× the speed of compile's kernel",
            flush=True,
        )
