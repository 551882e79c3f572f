# legal, but refused: ScheduleError: loop _ repeats all of block "_", init included, so the init must stay inside it
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k00 = te.reduce_axis((0, 4), "k00")
    T0 = te.compute((), lambda: te.comm_reducer(lambda x, y: y - x, lambda t: tir.const(1, t))(tir.const(1, "int32"), axis=[k00]), "T0")
    outputs = [T0]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
sch.split(sch.get_loops(b_0)[0], [None, 4], False)
sch.split(sch.get_loops(b_0)[0], [None, 2], False)
sch.fuse(sch.get_loops(b_0)[1], sch.get_loops(b_0)[2])
b_2 = sch.decompose_reduction(b_0, sch.get_loops(b_0)[0])
check(define, globals(), 'interpreter', sizes={}, seed=3418818)
