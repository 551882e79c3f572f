"""A matmul scheduled by hand with `tir.Schedule`: a packed operand, a register tile and threads."""

import numpy as np

import treadle
from treadle import tir
from treadle.script import tir as T

UNIT = treadle.target.Target("llvm").machine.vector
LANES = UNIT.lanes(4)
# The register tile. Its accumulators, one row of B and one element of A must fit in the registers.
ROWS, VECTORS = 6, UNIT.registers // 8
WIDTH = VECTORS * LANES


def matmul(n):
    """C = A·B, reading B through a copy in which each strip of WIDTH columns is contiguous."""

    @T.prim_func
    def func(A: T.Buffer((n, n)), B: T.Buffer((n, n)), C: T.Buffer((n, n))):
        packed = T.alloc_buffer((n // WIDTH, n, WIDTH))
        for strip, k, column in T.grid(n // WIDTH, n, WIDTH):
            with T.block("pack"):
                vs, vk, vc = T.axis.remap("SSS", [strip, k, column])
                packed[vs, vk, vc] = B[vk, vs * WIDTH + vc]
        for i, j, k in T.grid(n, n, n):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0.0
                C[vi, vj] = C[vi, vj] + A[vi, vk] * packed[vj // WIDTH, vk, vj % WIDTH]

    return func


def scheduled(n):
    sch = tir.Schedule(matmul(n))
    pack, product = sch.get_block("pack"), sch.get_block("C")

    # Tile: a task takes 64 columns, and walks down them one register tile at a time. ROWS need not divide n.
    i, j, k = sch.get_loops(product)
    rows, row = sch.split(i, [None, ROWS])
    task, strip, vector, lane = sch.split(j, [None, 64 // WIDTH, VECTORS, LANES])
    k_outer, k_inner = sch.split(k, [None, 4])
    sch.reorder(task, rows, strip, k_outer, k_inner, row, vector, lane)
    sch.parallel(task)
    sch.vectorize(lane)

    # Each task packs its own strips, which then stay in its core's cache.
    sch.compute_at(pack, task, preserve_unit_loops=True)
    *_, pack_strip, pack_k, pack_column = sch.get_loops(pack)
    sch.reorder(pack_k, pack_strip)
    sch.vectorize(pack_column)

    # Accumulate in a local tile. Unrolled, it lives in registers.
    store = sch.cache_write(product, 0, "local")
    sch.reverse_compute_at(store, strip)
    init = sch.decompose_reduction(product, k_outer)
    *_, init_row, init_vector, init_lane = sch.get_loops(init)
    sch.vectorize(init_lane)
    for loop in (k_inner, row, vector, init_row, init_vector, *sch.get_loops(store)[-2:]):
        sch.unroll(loop)
    return sch


if __name__ == "__main__":
    from treadle.runtime.timing import time_calls

    size = 1024
    schedule = scheduled(size)
    kernel = treadle.build(schedule.mod)
    a, b, c = np.random.default_rng(0).uniform(-1, 1, (3, size, size)).astype("float32")
    seconds = time_calls(lambda: kernel(a, b, c), 1, 20, 0).min
    np.testing.assert_allclose(c, a @ b, atol=1e-3)
    print(schedule.trace)
    print(f"{2 * size**3 / seconds / 1e9:.0f} GFLOP/s")
