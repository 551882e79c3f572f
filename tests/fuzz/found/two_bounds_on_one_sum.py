# legal, but refused: ScheduleError: the bindings of block "_" are not affine: they must be independent splits and fusions of its lo
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k00 = te.reduce_axis((0, 1), "k00")
    T0 = te.compute((1,), lambda i0: te.sum(tir.const(1, "float32"), axis=[k00]), "T0")
    outputs = [T0]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
sch.split(sch.get_loops(b_0)[1], [None, 5], False)
sch.reorder(sch.get_loops(b_0)[2], sch.get_loops(b_0)[1], sch.get_loops(b_0)[0])
sch.reorder(sch.get_loops(b_0)[1], sch.get_loops(b_0)[0])
sch.split(sch.get_loops(b_0)[1], [3, None], False)
b_1 = sch.rfactor(sch.get_loops(b_0)[1], 0)
sch.reorder(sch.get_loops(b_1)[2], sch.get_loops(b_1)[3], sch.get_loops(b_1)[1])
check(define, globals(), 'interpreter', sizes={}, seed=3002168)
