# legal, but refused: ScheduleError: the bindings of block "_" are not affine: they must be independent splits and fusions of its lo
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    T2 = te.compute((2, 2, n), lambda i0, i1, i2: tir.const(1, "int16"), "T2")
    outputs = [T2]
    args = [Size_n, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_1 = sch.get_block("T2")
sch.split(sch.get_loops(b_1)[2], [3, None], False)
sch.reorder(sch.get_loops(b_1)[3], sch.get_loops(b_1)[0], sch.get_loops(b_1)[2])
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
sch.split(sch.get_loops(b_1)[0], [None, 16], False)
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
sch.reorder(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
check(define, globals(), 'lowered', sizes={'n': 0}, seed=5723294)
