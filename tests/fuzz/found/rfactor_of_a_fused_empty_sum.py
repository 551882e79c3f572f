# An rfactor was refused once only the predicate showed that the sum may be empty.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    k20 = te.reduce_axis((0, n), "k20")
    T2 = te.compute((1, 1), lambda i0, i1: te.sum(tir.const(1, "float16"), axis=[k20]), "T2")
    outputs = [T2]
    args = [Size_n, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_2 = sch.get_block("T2")
sch.fuse(sch.get_loops(b_2)[1], sch.get_loops(b_2)[2])
b_3 = sch.rfactor(sch.get_loops(b_2)[1], 0)
check(define, globals(), 'lowered', sizes={'n': 0}, seed=4452658)
