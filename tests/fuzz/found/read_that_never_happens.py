# legal, but refused: ScheduleError: the scope block "root" is not a stage pipeline: block "_" reads what its producers are not know
# ScheduleError: the scope block "root" is not a stage pipeline: block "T3" reads what its producers are not known to have written in the same iteration, or overwrites what an earlier block reads
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    m = te.size_var("m")
    X4 = te.placeholder((4,), "uint8", "X4")
    X5 = te.placeholder((((((m + 3) // 4) + 1) // 2), 4, 1), "uint64", "X5")
    X6 = te.placeholder((((((m + 3) // 4) + 1) // 2), 4, 1), "uint64", "X6")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    Size_m = te.placeholder((m,), "int8", "Size_m")
    k00 = te.reduce_axis((0, 2), "k00")
    T0 = te.compute((((m + 3) // 4), 4), lambda i0, i1: te.max(tir.const(1, "uint8"), axis=[k00]), "T0")
    T1, T1b = te.compute((((m + 3) // 4), 4, 1), lambda i0, i1, i2: (tir.const(1, "uint32"), tir.const(1, "uint8")), "T1")
    T2 = te.compute(((((m + 3) // 4) * 4), 1, n), lambda i0, i1, i2: tir.const(1, "uint32"), "T2")
    T3 = te.compute((((((m + 3) // 4) + 1) // 2), 4, 1), lambda i0, i1, i2: te.min(te.if_then_else(te.all(T1b[i0 * 2, i1, i2].astype("bool"), tir.const(True, "bool")), te.max(X4[i1], te.if_then_else(te.all((i2 * -1 + i0 * -2 + -3) >= 0, (i2 * -1 + i0 * -2 + -3) < ((m + 3) // 4), (i1 * -2 + i2 * 2 + -3) >= 0, (i1 * -2 + i2 * 2 + -3) < 4), T0[(i2 * -1 + i0 * -2 + -3), (i1 * -2 + i2 * 2 + -3)], tir.const(3, "uint8"))), tir.const(7, "uint8")), te.truncdiv(((i0 * 2 + i1 * -2 + -2).astype("uint8") + tir.const(3, "uint8")), te.if_then_else(tir.Not(te.all((i1 * -1 + i2 * -1 + -3) >= 0, (i1 * -1 + i2 * -1 + -3) < (((m + 3) // 4) * 4), X5[i0, i1, i2].astype("int32") >= 0, X5[i0, i1, i2].astype("int32") < 1, X6[i0, i1, i2].astype("int32") >= 0, X6[i0, i1, i2].astype("int32") < n)), tir.const(2, "uint32"), T2[(i1 * -1 + i2 * -1 + -3), X5[i0, i1, i2].astype("int32"), X6[i0, i1, i2].astype("int32")]).astype("uint8"))), "T3")
    outputs = [T3]
    args = [X4, X5, X6, Size_n, Size_m, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_3 = sch.get_block("T2")
b_4 = sch.get_block("T3")
sch.compute_at(b_3, sch.get_loops(b_4)[0], False, -2)
check(define, globals(), 'llvm', sizes={'n': 4, 'm': 2}, seed=2101216)
