# legal, but refused: ScheduleError: the scope block "root" is not a stage pipeline: block "_" reads what its producers are not know
# ScheduleError: the scope block "root" is not a stage pipeline: block "T2" reads what its producers are not known to have written in the same iteration, or overwrites what an earlier block reads
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    T1 = te.compute((1, 1, 1), lambda i0, i1, i2: tir.const(1, "int16"), "T1")
    k20 = te.reduce_axis((0, 1), "k20")
    T2 = te.compute((1, 1, 1), lambda i1, i0, i2: te.sum(T1[i0, k20, i1].astype("int32"), axis=[k20]), "T2")
    outputs = [T2]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_1 = sch.get_block("T1")
b_2 = sch.get_block("T2")
sch.split(sch.get_loops(b_1)[0], [None, 8], False)
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
sch.split(sch.get_loops(b_1)[0], [16, None], False)
sch.compute_at(b_1, sch.get_loops(b_2)[1], False, -1)
check(define, globals(), 'lowered', sizes={}, seed=2301983)
