# the call failed: axis _ of _ has extent _, and is accessed at _
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k10 = te.reduce_axis((0, 1), "k10")
    T1 = te.compute((1, 1, 1), lambda i0, i1, i2: te.sum(tir.const(1, "float32"), axis=[k10]), "T1")
    T2 = te.compute((1, 1, 1), lambda i0, i1, i2: te.if_then_else(te.all(i0 - 2 >= 0, i0 - 2 < 2), T1[i0 - 2, i1, i2], tir.const(-1.5, "float32")), "T2")
    T3 = te.compute((1, 1, 1), lambda i0, i1, i2: te.if_then_else(te.all(i0 - 1 >= 0, i0 - 1 < 6), T2[i0 - 1, i1, i2], tir.const(-4, "float32")), "T3")
    outputs = [T3]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_1 = sch.get_block("T1")
b_2 = sch.get_block("T2")
b_3 = sch.get_block("T3")
b_4 = sch.cache_write(b_1, 0, "global")
sch.compute_at(b_2, sch.get_loops(b_3)[2], True, -2)
sch.split(sch.get_loops(b_3)[1], [None, 8], False)
sch.compute_at(b_4, sch.get_loops(b_2)[2], False, -1)
sch.compute_at(b_1, sch.get_loops(b_4)[2], True, -1)
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
sch.fuse(sch.get_loops(b_1)[2], sch.get_loops(b_1)[3])
check(define, globals(), 'interpreter', sizes={}, seed=3207968)
