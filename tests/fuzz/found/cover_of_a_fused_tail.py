# An init under a fused tail was not known to cover its update.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((1, 5, 1), "float32", "X0")
    T0 = te.compute((1, 5, 1, 1), lambda i0, i1, i2, i3: X0[i0, i1, i2 * 2 + i3].astype("int32"), "T0")
    k10 = te.reduce_axis((0, 1), "k10")
    T1 = te.compute((5, 1), lambda i0, i1: te.max(T0[k10, i0 + 0, i1 // 2, i1 % 2].astype("int64"), axis=[k10]), "T1")
    outputs = [T1]
    args = [X0, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
b_1 = sch.get_block("T1")
sch.split(sch.get_loops(b_1)[0], [None, 4], False)
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1], sch.get_loops(b_1)[2])
b_2 = sch.decompose_reduction(b_1, sch.get_loops(b_1)[1])
b_3 = sch.cache_read(b_0, 0, "local", [b_0])
check(define, globals(), 'llvm', sizes={}, seed=4449158)
