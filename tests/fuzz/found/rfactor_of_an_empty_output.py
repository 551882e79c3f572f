# the call failed: axis _ of _ has extent _, and is accessed at _
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k00 = te.reduce_axis((0, 2), "k00")
    k01 = te.reduce_axis((0, 2), "k01")
    T0 = te.compute((2, 0, 1), lambda i0, i1, i2: te.comm_reducer(lambda x, y: x * y, lambda t: tir.const(1, t))(tir.const(1, "int32"), axis=[k00, k01]), "T0")
    outputs = [T0]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
sch.fuse(sch.get_loops(b_0)[1], sch.get_loops(b_0)[2], sch.get_loops(b_0)[3])
b_1 = sch.rfactor(sch.get_loops(b_0)[2], 0)
check(define, globals(), 'interpreter', sizes={}, seed=3409338)
