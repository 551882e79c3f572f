# the call failed: element _ of _ is read before it is written
# element 0 of X0.packed is read before it is written
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((5, 1), "int8", "X0")
    k20 = te.reduce_axis((0, 1), "k20")
    T2 = te.compute((1, 5), lambda i1, i0: te.max(X0[i0 // 1, i0 % 1].astype("uint8"), axis=[k20]), "T2")
    outputs = [T2]
    args = [X0, *outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
s[T2].split(s[T2].leaf_iter_vars[1], 4)
s[T2].split(s[T2].leaf_iter_vars[0], 4)
s[T2].reorder(s[T2].leaf_iter_vars[0], s[T2].leaf_iter_vars[2], s[T2].leaf_iter_vars[4], s[T2].leaf_iter_vars[1], s[T2].leaf_iter_vars[3])
s[T2].vectorize(s[T2].leaf_iter_vars[4])
s[T2].accumulate(s[T2].leaf_iter_vars[2], [])
s[T2].pack(s[T2].op.input_tensors[0], s[T2].leaf_iter_vars[4])
check(define, globals(), 'interpreter', sizes={}, seed=1001175)
