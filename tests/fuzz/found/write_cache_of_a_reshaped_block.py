# A block with reshaped loops was not known to fill a box.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k30 = te.reduce_axis((0, 1), "k30")
    k31 = te.reduce_axis((0, 1), "k31")
    k32 = te.reduce_axis((0, 1), "k32")
    T3 = te.compute((1, 2, 1), lambda i0, i1, i2: te.sum(tir.const(1, "float16"), axis=[k30, k31, k32]), "T3")
    outputs = [T3]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T3")
sch.split(sch.get_loops(b_0)[3], [2, None, 4], False)
sch.fuse(sch.get_loops(b_0)[1], sch.get_loops(b_0)[2], sch.get_loops(b_0)[3])
b_2 = sch.cache_write(b_0, 0, "global")
check(define, globals(), 'llvm', sizes={}, seed=4216627)
