# GCC 12 with AVX-512 crashed on the copy of a local array whose alignment was left to it.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    m = te.size_var("m")
    X0 = te.placeholder((m, 13, 2), "float32", "X0")
    T0 = te.compute(
        (m, 13, 2),
        lambda i0, i1, i2: te.if_then_else(
            (X0[i0, i1, i2].astype("uint32") < tir.const(2, "uint32")), X0[i0, i1, i2], X0[i0, i1, i2]
        ),
        "T0",
    )
    k10 = te.reduce_axis((0, 2), "k10")
    k11 = te.reduce_axis((0, 2), "k11")
    T1 = te.compute((m, 12, 1), lambda i0, i1, i2: te.sum(T0[i0, i1 * 1 + k10, i2 * 2 + k11], axis=[k10, k11]), "T1")
    outputs = [T1]
    args = [X0, *outputs]
    return locals()


globals().update(define(te, tir))

sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
b_1 = sch.get_block("T1")
try:
    exec("sch.pad_einsum(b_1, [4, 2, 2, 1, 4])")
except treadle.TreadleError:
    pass
b_2 = sch.cache_write(b_1, 0, "global")
sch.compute_at(b_0, sch.get_loops(b_1)[2], True, -2)
sch.compute_at(b_0, sch.get_loops(b_1)[4], False, -1)
sch.split(sch.get_loops(b_2)[0], [None, 5], False)
sch.split(sch.get_loops(b_0)[2], [None, 8], False)
b_3 = sch.blockize(sch.get_loops(b_2)[2], True)
sch.split(sch.get_loops(b_3)[1], [None, 8], False)
b_5 = sch.cache_read(b_2, 0, "local", [b_2])
check(define, globals(), "c", sizes={"m": 13}, seed=4700310)
