# A GPU sketch attached an output to its reader, which left the output's loops unbound.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    m = te.size_var("m")
    X1 = te.placeholder((1,), "float16", "X1")
    Size_m = te.placeholder((m,), "int8", "Size_m")
    k_0 = te.reduce_axis((0, 1), "k_0")
    T0 = te.compute((m,), lambda i1: te.sum(X1[k_0].astype("float32"), axis=[k_0]), "T0")
    T1 = te.compute((m,), lambda i0: T0[i0].astype("float16"), "T1")
    outputs = [T0, T1]
    args = [X1, Size_m, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz import candidates
s = candidates.sketched(args, 'cuda -arch=sm_75', seed=188)
check(define, globals(), 'cuda', sizes={'m': 1}, seed=4800770)
