# legal, but refused: the accumulator needs a fixed extent for _; split it by a constant
# stage T0: the accumulator needs a fixed extent for k00; split it by a constant
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((), "int32", "X0")
    X1 = te.placeholder((0,), "int32", "X1")
    k00 = te.reduce_axis((0, 0), "k00")
    T0 = te.compute((), lambda: te.sum((X0[()].astype("float32") * X1[k00].astype("float32")), axis=[k00]), "T0")
    T2 = te.compute((), lambda: T0[()], "T2")
    outputs = [T2]
    args = [X0, X1, *outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
s[T0].accumulate(s[T0].leaf_iter_vars[0], [s[T0].leaf_iter_vars[0]])
check(define, globals(), 'interpreter', sizes={}, seed=1101777)
