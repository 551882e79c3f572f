# Threads that helped inside a bound loop of one step took their own number for its variable.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    T0 = te.compute((5, 6, 2, 2), lambda i0, i1, i2, i3: tir.const(1, "uint32"), "T0")
    T1 = te.compute((5, 6, 2, 1, 2), lambda i0, i1, i2, i3, i4: T0[i0, (i1 * -1 - 1) % 6, i2, i3 * 4 + i4].astype("bfloat16"), "T1")
    outputs = [T1]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(te.create_prim_func(args))
T1 = sch.get_block('T1')
[x_0, x_1, x_2, x_3, x_4] = sch.get_loops(T1)[0:]
[x_5, x_6] = sch.split(x_0, [None, 4])
[x_7] = [sch.fuse(x_1, x_2, x_3, x_4)]
[x_8, x_9] = sch.split(x_7, [None, 4])
[x_10, x_11] = sch.split(x_6, [None, 4])
[x_12, x_13] = sch.split(x_9, [None, 1])
sch.reorder(x_5, x_8, x_10, x_12, x_11, x_13)
sch.bind(x_10, 'threadIdx.x')
T0 = sch.get_block('T0')
sch.compute_at(T0, x_10, preserve_unit_loops=True)
[x_14, x_15, x_16, x_17] = sch.get_loops(T0)[3:]
[x_18] = [sch.fuse(x_14, x_15, x_16, x_17)]
[x_19, x_20] = sch.split(x_18, [None, 16])
sch.bind(x_20, 'threadIdx.x')
check(define, globals(), 'cuda', sizes={}, seed=4100155)
