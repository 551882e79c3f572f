# legal, but refused: ScheduleError: the predicate of block "_" bounds several iterators at once, and would be lost
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    T0 = te.compute((1, (7 * n)), lambda i0, i1: tir.const(1, "float32"), "T0")
    T1 = te.compute((1, (7 * n)), lambda i0, i1: T0[i0, i1], "T1")
    outputs = [T1]
    args = [Size_n, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
b_1 = sch.get_block("T1")
sch.split(sch.get_loops(b_0)[1], [None, 4], False)
sch.split(sch.get_loops(b_0)[1], [None, 4], False)
sch.compute_at(b_0, sch.get_loops(b_1)[1], True, -1)
check(define, globals(), 'llvm', sizes={'n': 1}, seed=3100000)
