# LLVM's SROA merged the stores of a transposed tile above the values that they stored, and LLVM aborted.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X1 = te.placeholder((12, 59), "float32", "X1")
    k_0 = te.reduce_axis((0, 59), "k_0")
    T0 = te.compute((16, 12), lambda i0, j: te.sum(X1[j, k_0], axis=[k_0]), "T0")
    r_1 = te.reduce_axis((0, 1), "r_1")
    s_1 = te.reduce_axis((0, 1), "s_1")
    T1 = te.compute((16, 12), lambda i0, i1: te.sum(T0[i0 + r_1, i1 + s_1], axis=[r_1, s_1]), "T1")
    outputs = [T1]
    args = [X1, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz import candidates
target = 'llvm'
run = candidates.compiled(args, target, constants=[], hint=1000, strict=True)
check(define, globals(), 'llvm', sizes={}, seed=5324656)
