# legal, but refused: ScheduleError: the predicate of block "_" bounds several iterators at once, and would be lost; move the block
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k10 = te.reduce_axis((0, 3), "k10")
    T1 = te.compute((1, 1), lambda i0, i1: te.min(tir.const(1, "int16"), axis=[k10]), "T1")
    outputs = [T1]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_1 = sch.get_block("T1")
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
sch.split(sch.get_loops(b_1)[1], [2, None, 1], False)
b_2 = sch.rfactor(sch.get_loops(b_1)[2], -1)
sch.split(sch.get_loops(b_2)[0], [None, 7], False)
sch.split(sch.get_loops(b_2)[4], [2, None, 8], False)
sch.compute_at(b_2, sch.get_loops(b_1)[0], True, -1)
check(define, globals(), 'interpreter', sizes={}, seed=3421423)
