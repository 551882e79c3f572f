"""A function with all that an exported launcher must see to, for the tests on the CPU and on a GPU."""

import numpy as np

import treadle
from treadle import te

WIDTH = 16384


def gathered_rows(target="cuda -arch=sm_80", **options):
    """A symbolic size, a scalar, scratch memory, checked indices, vectors, and 64 KiB of shared memory."""
    n, scale = te.var("n"), te.var("stream", "float32")
    A, rows = te.placeholder((n, WIDTH), name="A"), te.placeholder((n,), "int32", "cudaSuccess")
    T = te.compute((n, WIDTH), lambda i, j: A[rows[i], j] * scale, "first")
    B = te.compute((n, WIDTH), lambda i, j: T[i, WIDTH - 1 - j] + A[i, j], "B")
    s = te.create_schedule(B.op)
    shared = s.cache_read(T, "shared", [B])
    for stage in (s[T], s[B]):
        stage.bind(stage.op.axis[0], te.thread_axis("blockIdx.x"))
    s[shared].compute_at(s[B], B.op.axis[0])
    for stage in (s[T], s[B], s[shared]):
        outer, lanes = stage.split(stage.op.axis[1], 4)
        stage.bind(stage.split(outer, 128)[1], te.thread_axis("threadIdx.x"))
        if stage is not s[T]:
            stage.vectorize(lanes)
    return treadle.export_c(s, [A, rows, scale, B], target, name="gather", check_bounds=True, **options)


def gathered_rows_case():
    """The matrix, the rows, and the result for a scale of 2."""
    a, rows = np.arange(3 * WIDTH, dtype="float32").reshape(3, WIDTH), np.array([2, 0, 1], "int32")
    return a, rows, a[rows, ::-1] * 2 + a
