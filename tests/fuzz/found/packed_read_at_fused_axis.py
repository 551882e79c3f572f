# the call failed: _ is used where it has no value
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X1 = te.placeholder((2, 2), "float32", "X1")
    T2 = te.placeholder((2, 2, 2), "float32", "T2")
    k30 = te.reduce_axis((0, 2), "k30")
    T3 = te.compute((2, 2, 2), lambda i0, i1, i2: te.min((T2[k30, i0, i1] * X1[k30, i2]), axis=[k30]), "T3")
    outputs = [T3]
    args = [X1, T2, *outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
U_0 = s.as_matrices(T3, [4, 4, 1], [0, 0], True)
s[T3].fuse(s[T3].leaf_iter_vars[0], s[T3].leaf_iter_vars[1])
s[T3].reorder(s[T3].leaf_iter_vars[1], s[T3].leaf_iter_vars[0])
s[T3].pack(s[T3].op.input_tensors[0], s[T3].leaf_iter_vars[0])
check(define, globals(), 'interpreter', sizes={}, seed=3208538)
