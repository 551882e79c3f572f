# legal, but refused: ScheduleError: the scope block "root" is not a stage pipeline: block "_" reads what its producers are not know
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    m = te.size_var("m")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    Size_m = te.placeholder((m,), "int8", "Size_m")
    k00 = te.reduce_axis((0, 1), "k00")
    T0 = te.compute((n, n, m, (n * 9)), lambda i2, i3, i1, i0: te.comm_reducer(lambda x, y: te.any(x, y), lambda t: tir.const(0, t))(tir.const(1, "bool"), axis=[k00]), "T0")
    T1 = te.compute(((n + 1), n, (m * (n * 9))), lambda i0, i1, i2: T0[te.max(i0 - 1, 0), n - 1 - i1, i2 // (n * 9), i2 % (n * 9)].astype("int32").astype("bool"), "T1")
    k20 = te.reduce_axis((0, 1), "k20")
    T2 = te.compute(((n + 1), n, (m * (n * 9))), lambda i0, i1, i2: te.sum(T1[i0, i1, i2].astype("float32"), axis=[k20]), "T2")
    outputs = [T2]
    args = [Size_n, Size_m, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
b_1 = sch.get_block("T1")
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
sch.parallel(sch.get_loops(b_0)[3])
check(define, globals(), 'interpreter', sizes={'n': 0, 'm': 1}, seed=3440443)
