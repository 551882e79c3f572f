# the call failed: element _ of _ is read before it is written
# element 0 of T1_local is read before it is written
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    k10 = te.reduce_axis((2, 1 + 2), "k10")
    k11 = te.reduce_axis((0, n), "k11")
    T1 = te.compute((), lambda: te.sum(tir.const(1, "float32"), axis=[k10, k11]), "T1")
    outputs = [T1]
    args = [Size_n, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_2 = sch.get_block("T1")
b_5 = sch.rfactor(sch.get_loops(b_2)[1], 0)
sch.split(sch.get_loops(b_2)[0], [None, 2], False)
b_6 = sch.rfactor(sch.get_loops(b_2)[1], -1)
sch.split(sch.get_loops(b_2)[0], [None, 7], False)
b_7 = sch.cache_write(b_2, 0, "local")
check(define, globals(), 'lowered', sizes={'n': 0}, seed=2103459)
