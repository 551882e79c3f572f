# No GPU sketch was valid where a tiled stage read one output of a pair.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    X0 = te.placeholder((), "float32", "X0")
    X1 = te.placeholder((), "int64", "X1")
    X2 = te.placeholder((), "int8", "X2")
    X3 = te.placeholder((2,), "int8", "X3")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    T0 = te.compute((), lambda: (((X0[()].astype("int64") + X0[()].astype("int64")) * te.truncmod(te.truncmod(te.truncdiv((tir.const(1, 'int32') + 3), -2), 3), -2).astype("int64")) * (X1[()] * X0[()].astype("int64"))), "T0")
    k10 = te.reduce_axis((0, 8), "k10")
    T1, T1b = te.compute((4,), lambda i0: te.comm_reducer(lambda x, y: (tir.Select(x[1] >= y[1], x[0], y[0]), tir.Select(x[1] >= y[1], x[1], y[1])), lambda t, u: (tir.const(0, t), tir.const(0, u)))(((T0[()].astype("int8") * X2[()]), T0[()].astype("int32")), axis=[k10], where=(te.truncdiv((i0 * 1 + k10 * 3 + 3), 4) < 0)), "T1")
    k20 = te.reduce_axis((0, 2), "k20")
    T2 = te.compute((2, n), lambda i0, i1: te.comm_reducer(lambda x, y: x + y, lambda t: tir.const(5, t))((T1[i0 * 2 + k20] * X3[k20]), axis=[k20]), "T2")
    k30 = te.reduce_axis((0, n), "k30")
    T3 = te.compute((2, n), lambda i0, i1: te.min((T2[i0, i1].astype("uint16").astype("int8") - (T2[i0, (i1 * -1 - 2) % n] + T0[()].astype("int8"))), axis=[k30]), "T3")
    outputs = [T1, T1b, T2, T3]
    args = [X0, X1, X2, X3, Size_n, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz import candidates
target = 'cuda -arch=sm_80'
s = candidates.sketched(args, 'cuda -arch=sm_80', seed=400)
check(define, globals(), 'cuda', sizes={'n': 8}, seed=4207523)
