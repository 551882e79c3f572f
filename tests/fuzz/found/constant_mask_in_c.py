# crash (c): Segmentation fault
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((2, 2, 9), "int16", "X0")
    X1 = te.placeholder((12, 2), "int16", "X1")
    T0 = te.compute((2, 2, 9), lambda i0, i1, i2: (X0[i0, i1, i2] >> tir.const(0, "int16")), "T0")
    T1 = te.compute((2, 2, 12), lambda i0, i1, i2: (te.if_then_else(te.all(i2 - 3 >= 0, i2 - 3 < 9), T0[i0, i1, i2 - 3], tir.const(-4, "int16")) * X1[i2, i0]), "T1")
    outputs = [T1]
    args = [X0, X1, *outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
s[T1].split(s[T1].leaf_iter_vars[0], 8)
s[T1].split(s[T1].leaf_iter_vars[3], 8)
s[T1].reorder(s[T1].leaf_iter_vars[0], s[T1].leaf_iter_vars[2], s[T1].leaf_iter_vars[3], s[T1].leaf_iter_vars[1], s[T1].leaf_iter_vars[4])
s[T1].vectorize(s[T1].leaf_iter_vars[4])
s[T1].unroll(s[T1].leaf_iter_vars[3])
s[T0].fuse(s[T0].leaf_iter_vars[0], s[T0].leaf_iter_vars[1])
s[T0].fuse(s[T0].leaf_iter_vars[0], s[T0].leaf_iter_vars[1])
s[T0].compute_at(s[T1], s[T1].leaf_iter_vars[2])
s[T0].pack(s[T0].op.input_tensors[0], s[T0].leaf_iter_vars[0])
check(define, globals(), 'c', sizes={}, seed=1001174)
