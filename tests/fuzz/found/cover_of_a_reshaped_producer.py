# A reader was not known to be covered by its reshaped producer.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k00 = te.reduce_axis((0, 5), "k00")
    T0 = te.compute((2,), lambda i0: te.sum(tir.const(1, "int32"), axis=[k00]), "T0")
    T1 = te.compute((2,), lambda i0: T0[i0].astype("int64").astype("bool").astype("int32"), "T1")
    outputs = [T1]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
b_1 = sch.get_block("T1")
sch.split(sch.get_loops(b_0)[1], [None, 2], False)
sch.fuse(sch.get_loops(b_0)[0], sch.get_loops(b_0)[1])
sch.compute_at(b_0, sch.get_loops(b_1)[0], True, -2)
check(define, globals(), 'interpreter', sizes={}, seed=4219997)
