# legal, but refused: ScheduleError: the bindings of block "_" are not affine: they must be independent splits and fusions of its lo
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k20 = te.reduce_axis((0, 1), "k20")
    T2 = te.compute((1, 1, 1), lambda i0, i1, i2: te.min(tir.const(1, "int32"), axis=[k20]), "T2")
    outputs = [T2]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_2 = sch.get_block("T2")
sch.split(sch.get_loops(b_2)[3], [2, None, 5], False)
sch.split(sch.get_loops(b_2)[4], [8, None], False)
sch.split(sch.get_loops(b_2)[3], [None, 8], False)
sch.vectorize(sch.get_loops(b_2)[2])
check(define, globals(), 'interpreter', sizes={}, seed=3500047)
