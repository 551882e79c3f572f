# legal, but refused: ScheduleError: block "_" is not known to fill a box of _, so copying its cache out could overwrite other data
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    k20 = te.reduce_axis((0, n), "k20")
    T2 = te.compute((1, 1), lambda i0, i1: te.max(tir.const(1, "float32"), axis=[k20]), "T2")
    outputs = [T2]
    args = [Size_n, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_2 = sch.get_block("T2")
sch.split(sch.get_loops(b_2)[2], [2, None, 1], False)
b_3 = sch.cache_write(b_2, 0, "local")
check(define, globals(), 'interpreter', sizes={'n': 1}, seed=3449895)
