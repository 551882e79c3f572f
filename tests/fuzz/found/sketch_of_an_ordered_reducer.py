# legal, but refused: reordering _ could change the result: its reducer is not known to commute
# stage T0: reordering k00.inner, k01.outer could change the result: its reducer is not known to commute
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((2, 2), "uint32", "X0")
    X1 = te.placeholder((2, 2), "uint16", "X1")
    k00 = te.reduce_axis((2, 2 + 2), "k00")
    k01 = te.reduce_axis((0, 2), "k01")
    T0 = te.compute((2,), lambda i0: te.comm_reducer(lambda x, y: y - x, lambda t: tir.const(1, t))(X0[k00 - 2, k01], axis=[k00, k01]), "T0")
    outputs = [T0]
    args = [X0, X1, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz import candidates
s = candidates.sketched(args, 'llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64', seed=544)
check(define, globals(), 'llvm', sizes={}, seed=2006716)
