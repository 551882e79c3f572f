# A block whose predicate trims its loops was not known to fill a box.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k20 = te.reduce_axis((0, 1), "k20")
    k21 = te.reduce_axis((0, 1), "k21")
    T2 = te.compute((1, 2), lambda i0, i1: te.sum(tir.const(1, "float32"), axis=[k20, k21]), "T2")
    outputs = [T2]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T2")
sch.split(sch.get_loops(b_0)[2], [2, None, 4], False)
sch.fuse(sch.get_loops(b_0)[1], sch.get_loops(b_0)[2])
b_1 = sch.cache_write(b_0, 0, "local")
check(define, globals(), 'lowered', sizes={}, seed=3948192)
