# A GPU sketch gave threads the reduce loop of a stage whose reducer does not commute.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    k00 = te.reduce_axis((0, n), "k00")
    T0, T0b = te.compute((1,), lambda i0: te.comm_reducer(lambda x, y: (x[0] + y[0], te.max(x[1], y[1])), lambda t, u: (tir.const(0, t), tir.const(0, u)))((tir.const(1, "uint64"), tir.const(1, "bfloat16")), axis=[k00]), "T0")
    k10 = te.reduce_axis((0, n), "k10")
    T1, T1b = te.compute((1,), lambda i0: te.comm_reducer(lambda x, y: (tir.Select(x[1] >= y[1], x[0], y[0]), tir.Select(x[1] >= y[1], x[1], y[1])), lambda t, u: (tir.const(0, t), tir.const(0, u)))((tir.const(1, "int64"), T0b[i0]), axis=[k10]), "T1")
    outputs = [T1, T1b]
    args = [Size_n, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz import candidates
s = candidates.sketched(args, 'cuda -arch=sm_80', seed=278)
check(define, globals(), 'cuda', sizes={'n': 0}, seed=4805429)
