# legal, but refused: _ is in GPU memory, but its loop _ is not inside any loop that is bound to threads; bind its loops to _ and _,
# T1 is in GPU memory, but its loop i0 is not inside any loop that is bound to threads; bind its loops to blockIdx.x and threadIdx.x, inline it, or compute it at a loop of a stage that is bound
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    T1 = te.compute((n, 1), lambda i0, i1: tir.const(1, "int16"), "T1")
    T2 = te.compute((n, 1), lambda i0, i1: T1[i0, i1], "T2")
    outputs = [T1, T2]
    args = [Size_n, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz import candidates
s = candidates.sketched(args, 'cuda -arch=sm_80', seed=32)
check(define, globals(), 'cuda', sizes={'n': 1}, seed=2005306)
