# A loop in which the block runs once was taken to repeat it.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k10 = te.reduce_axis((0, 2), "k10")
    T1 = te.compute((1, 1, 2, 1), lambda i1, i0, i3, i2: te.max(tir.const(1, "float32"), axis=[k10]), "T1")
    outputs = [T1]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_1 = sch.get_block("T1")
sch.split(sch.get_loops(b_1)[1], [None, 2], False)
sch.split(sch.get_loops(b_1)[4], [None, 3], False)
sch.split(sch.get_loops(b_1)[0], [None, 3], True)
sch.fuse(sch.get_loops(b_1)[5], sch.get_loops(b_1)[6])
sch.reorder(sch.get_loops(b_1)[4], sch.get_loops(b_1)[2], sch.get_loops(b_1)[1], sch.get_loops(b_1)[6], sch.get_loops(b_1)[0], sch.get_loops(b_1)[5], sch.get_loops(b_1)[3])
check(define, globals(), 'lowered', sizes={}, seed=3915197)
