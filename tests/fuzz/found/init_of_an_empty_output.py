# the call failed: axis _ of _ has extent _, and is accessed at _
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k20 = te.reduce_axis((0, 2), "k20")
    T2 = te.compute((1, 0), lambda i0, i1: te.min(tir.const(1, "float16"), axis=[k20]), "T2")
    outputs = [T2]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_2 = sch.get_block("T2")
sch.fuse(sch.get_loops(b_2)[1], sch.get_loops(b_2)[2])
sch.split(sch.get_loops(b_2)[1], [4, None], False)
b_4 = sch.decompose_reduction(b_2, sch.get_loops(b_2)[2])
check(define, globals(), 'interpreter', sizes={}, seed=3403994)
