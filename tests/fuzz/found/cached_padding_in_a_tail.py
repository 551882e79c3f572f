# the call failed: element _ of _ is read before it is written
# element 1 of T1 is read before it is written
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((1, 4), "uint8", "X0")
    X1 = te.placeholder((1, 4), "uint8", "X1")
    k00 = te.reduce_axis((0, 4), "k00")
    T0 = te.compute((1,), lambda i0: te.sum((X0[i0, k00].astype("int32") * X1[i0, k00].astype("int32")), axis=[k00]), "T0")
    T1 = te.compute((1,), lambda i0: (T0[i0] // tir.const(-4, "int32")), "T1")
    T2 = te.compute((1,), lambda i0: te.abs(T1[i0]), "T2")
    T3 = te.compute((1,), lambda i0: (T2[i0] + tir.const(5, "int32")), "T3")
    outputs = [T2, T3]
    args = [X0, X1, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz.kinds.blocks import check_replay, check_script, copy_intrinsic
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
b_1 = sch.get_block("T1")
b_2 = sch.get_block("T2")
b_3 = sch.get_block("T3")
sch.fuse(sch.get_loops(b_0)[0], sch.get_loops(b_0)[1])
b_4 = sch.cache_write(b_2, 0, "local")
sch.parallel(sch.get_loops(b_2)[0])
sch.reverse_compute_at(b_2, sch.get_loops(b_1)[0], False, -1)
sch.split(sch.get_loops(b_1)[0], [3, None], False)
sch.transform_layout(b_1, ("write", 0), lambda i0: [i0 // 7, i0 % 7], None)
sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])
try:
    exec('sch.compute_at(b_1, sch.get_loops(b_2)[0], False, -1)')
except treadle.TreadleError:
    pass
sch.vectorize(sch.get_loops(b_3)[0])
sch.vectorize(sch.get_loops(b_2)[0])
b_5 = sch.cache_read(b_2, 0, "local")
sch.split(sch.get_loops(b_2)[0], [None, 5], False)
try:
    exec('sch.reverse_compute_at(b_2, sch.get_loops(b_5)[1], False, -1)')
except treadle.TreadleError:
    pass
check(define, globals(), 'lowered', sizes={}, seed=450339)
