# An update was not known to read only what its init had written.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    m = te.size_var("m")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    Size_m = te.placeholder((m,), "int8", "Size_m")
    k00 = te.reduce_axis((0, m), "k00")
    T0 = te.compute((n, m), lambda i0, i1: te.max(tir.const(1, "float32"), axis=[k00]), "T0")
    k10 = te.reduce_axis((0, m), "k10")
    T1 = te.compute((n, m), lambda i0, i1: te.sum(T0[i0, i1], axis=[k10]), "T1")
    outputs = [T1]
    args = [Size_n, Size_m, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
b_1 = sch.get_block("T1")
sch.split(sch.get_loops(b_1)[1], [2, None, 3], False)
b_3 = sch.decompose_reduction(b_1, sch.get_loops(b_1)[4])
b_4 = sch.rfactor(sch.get_loops(b_0)[2], 0)
check(define, globals(), 'interpreter', sizes={'n': 1, 'm': 0}, seed=3934774)
