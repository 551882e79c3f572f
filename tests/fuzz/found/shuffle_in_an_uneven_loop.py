# A shuffle waited for a whole warp, inside a loop that only some of its groups of lanes run.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    X1 = te.placeholder((n, 1), "float32", "X1")
    ki2_0 = te.reduce_axis((0, 2), "ki2_0")
    T0 = te.compute((2, 1), lambda i0, i1: te.sum(tir.const(1, "float32"), axis=[ki2_0]), "T0")
    k_1 = te.reduce_axis((0, 1), "k_1")
    T1 = te.compute((2, n), lambda i0, j: te.sum((T0[i0, k_1] * X1[j, k_1]), axis=[k_1]), "T1")
    k_2 = te.reduce_axis((0, n), "k_2")
    T2 = te.compute((2, 1), lambda i0, j: te.sum(T1[i0, k_2], axis=[k_2]), "T2")
    outputs = [T2]
    args = [X1, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(te.create_prim_func(args))
T2 = sch.get_block('T2')
[x_0, x_1, x_2] = sch.get_loops(T2)[0:]
[x_3] = [sch.fuse(x_0, x_1)]
[x_4, x_5] = sch.split(x_3, [None, 5])
[x_6, x_7] = sch.split(x_5, [None, 2])
[x_8, x_9] = sch.split(x_2, [None, 4])
sch.bind(x_6, 'threadIdx.y')
T1 = sch.get_block('T1')
sch.compute_at(T1, x_9, preserve_unit_loops=True)
[x_10, x_11, x_12] = sch.get_loops(T1)[5:]
X1_13 = sch.cache_read(T1, [r.buffer.name for r in sch.get(T1).reads].index('X1'), 'local', [T1])
sch.compute_at(X1_13, x_11, preserve_unit_loops=True)
T0 = sch.get_block('T0')
sch.compute_at(T0, x_6, preserve_unit_loops=True)
[x_16, x_17, x_18] = sch.get_loops(T0)[2:]
[x_19, x_20] = sch.split(x_18, [None, 8])
sch.bind(x_20, 'threadIdx.x')
check(define, globals(), 'cuda', sizes={'n': 1}, seed=3947222)
