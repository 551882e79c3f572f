# legal, but refused: ScheduleError: the bindings of block "_" are not affine: they must be independent splits and fusions of its lo
# ScheduleError: the bindings of block "T0" are not affine: they must be independent splits and fusions of its loops
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    m = te.size_var("m")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    Size_m = te.placeholder((m,), "int8", "Size_m")
    T0 = te.compute((n, (m + 2)), lambda i0, i1: tir.const(1, "uint8"), "T0")
    outputs = [T0]
    args = [Size_n, Size_m, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
sch.fuse(sch.get_loops(b_0)[0], sch.get_loops(b_0)[1])
sch.parallel(sch.get_loops(b_0)[0])
check(define, globals(), 'interpreter', sizes={'n': 1, 'm': 1}, seed=2000819)
