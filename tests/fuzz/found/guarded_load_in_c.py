# crash (c): Segmentation fault
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((1, 4), "float32", "X0")
    X1 = te.placeholder((1, 4), "float32", "X1")
    k00 = te.reduce_axis((0, 1), "k00")
    T0 = te.compute((4,), lambda i0: te.sum((X0[k00, i0] * X1[k00, i0]), axis=[k00]), "T0")
    T1 = te.compute((8,), lambda i0: (te.if_then_else(te.all(i0 - 3 >= 0, i0 - 3 < 4), T0[i0 - 3], tir.const(-1.5, "float32")) * te.if_then_else(te.all(i0 - 3 >= 0, i0 - 3 < 4), T0[i0 - 3], tir.const(-1.5, "float32"))), "T1")
    outputs = [T1]
    args = [X0, X1, *outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
U_0 = s.cache_write(T1, "local")
try:
    exec('s.inline_reduction(T0, U_0)')
except treadle.TreadleError:
    pass
s[T1].split(s[T1].leaf_iter_vars[0], nparts=2)
s[T1].fuse(s[T1].leaf_iter_vars[0], s[T1].leaf_iter_vars[1])
s[T1].split(s[T1].leaf_iter_vars[0], factor=3)
s[T1].fuse(s[T1].leaf_iter_vars[0], s[T1].leaf_iter_vars[1])
s[T1].fuse()
s[T1].fuse(s[T1].leaf_iter_vars[0], s[T1].leaf_iter_vars[1])
s[T0].split(s[T0].leaf_iter_vars[0], factor=3)
s[T0].split(s[T0].leaf_iter_vars[0], factor=1)
s[U_0].compute_at(s[T1], s[T1].leaf_iter_vars[0])
s[T0].compute_at(s[T1], s[T1].leaf_iter_vars[0])
s[U_0].unroll(s[U_0].leaf_iter_vars[0])
s[U_0].vectorize(s[U_0].leaf_iter_vars[0])
s[U_0].vectorize(s[U_0].leaf_iter_vars[0])
check(define, globals(), 'c', sizes={}, seed=2102468)
