# An accumulator for the box that an empty stage reads with a stride had a negative size.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k00 = te.reduce_axis((0, 1), "k00")
    T0 = te.compute((1, 0), lambda i1, i0: te.sum(tir.const(1, "int16"), axis=[k00]), "T0")
    T1 = te.compute((1, 0), lambda i0, i1: T0[i0 * 2, i1 * 3].astype("bfloat16").astype("bool").astype("int8"), "T1")
    outputs = [T1]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
s[T0].accumulate(s[T0].leaf_iter_vars[1], [])
check(define, globals(), 'llvm', sizes={}, seed=3929972)
