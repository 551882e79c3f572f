# legal, but refused: ScheduleError: loop _ lies inside a reduce loop and feeds no iterator
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k10 = te.reduce_axis((0, 2), "k10")
    T1 = te.compute((1, 1, 1), lambda i0, i1, i2: te.sum(tir.const(1, "float32"), axis=[k10]), "T1")
    outputs = [T1]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_1 = sch.get_block("T1")
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
sch.split(sch.get_loops(b_1)[1], [None, 16], False)
sch.fuse(sch.get_loops(b_1)[1], sch.get_loops(b_1)[2])
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
b_4 = sch.rfactor(sch.get_loops(b_1)[0], 0)
check(define, globals(), 'interpreter', sizes={}, seed=3414488)
