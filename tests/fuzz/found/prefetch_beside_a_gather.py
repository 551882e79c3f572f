# A prefetch was refused because another read of the same tensor is a gather.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X2 = te.placeholder((22,), "uint8", "X2")
    X3 = te.placeholder((12, 22), "uint16", "X3")
    k00 = te.reduce_axis((0, 1), "k00")
    T0 = te.compute((12, 22), lambda i0, i1: te.comm_reducer(lambda x, y: x + y, lambda t: tir.const(5, t))(tir.const(1, "uint8"), axis=[k00]), "T0")
    T1 = te.compute((12, 22), lambda i0, i1: (te.if_then_else(te.all(X3[i0, i1].astype("int32") >= 0, X3[i0, i1].astype("int32") < 31), T0[te.min(te.max(X2[i1].astype("int32"), 0), 11), X3[i0, i1].astype("int32")], tir.const(1, "uint8")).astype("bfloat16") + te.if_then_else(te.all(i1 - 3 >= 0, i1 - 3 < 31), T0[i0, i1 - 3], tir.const(2, "uint8")).astype("bfloat16")), "T1")
    outputs = [T1]
    args = [X2, X3, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz import candidates
s = candidates.searched(args, 'llvm', 319, threads=1, constants=[], hint=1, strict=True)
check(define, globals(), 'c', sizes={}, seed=3916619)
