# the call failed: element _ of _ is read before it is written
# element 6 of T0_local is read before it is written
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((7, 3), "float32", "X0")
    X1 = te.placeholder((), "int64", "X1")
    X2 = te.placeholder((7,), "int64", "X2")
    T0 = te.compute((7, 3), lambda i0, i1: ((tir.const(4, "float32") + X0[i0, (i1 * 1 - 2) % 3]) - te.truncmod((i0 * -2 + i1 * 1 + -5), 3).astype("float32")), "T0")
    k10 = te.reduce_axis((0, 3), "k10")
    T1 = te.compute((7,), lambda i0: te.min((te.truncmod(T0[i0, k10].astype("int64"), X1[()]) << tir.const(2, "int64")), axis=[k10]), "T1")
    T2 = te.compute((7,), lambda i0: te.if_then_else((T1[i0].astype("bool") ^ T1[i0].astype("bool")), X2[i0], tir.const(4, "int64")), "T2")
    outputs = [T2]
    args = [X0, X1, X2, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz.kinds.blocks import check_replay, check_script, copy_intrinsic
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
b_1 = sch.get_block("T1")
b_2 = sch.get_block("T2")
sch.compute_at(b_1, sch.get_loops(b_2)[0], False, -1)
try:
    exec('sch.compute_at(b_1, sch.get_loops(b_2)[0], True, -2)')
except treadle.TreadleError:
    pass
b_3 = sch.cache_write(b_1, 0, "global")
try:
    exec('sch.compute_at(b_3, sch.get_loops(b_2)[0], False, -1)')
except treadle.TreadleError:
    pass
row = sch.split(sch.get_loops(b_3)[-1], [None, 3])[1]
try:
    exec('sch.tensorize(row, copy_intrinsic("int64", 3))')
except treadle.TreadleError:
    pass
sch.compute_at(b_0, sch.get_loops(b_1)[0], False, -1)
sch.parallel(sch.get_loops(b_3)[2])
try:
    exec('sch.fuse(sch.get_loops(b_1)[0], sch.get_loops(b_1)[1])')
except treadle.TreadleError:
    pass
b_4 = sch.cache_read(b_1, 2, "global")
sch.compute_at(b_0, sch.get_loops(b_1)[1], True, -2)
sch.compute_at(b_1, sch.get_loops(b_3)[2], False, -1)
try:
    exec('sch.fuse(sch.get_loops(b_1)[2], sch.get_loops(b_1)[3])')
except treadle.TreadleError:
    pass
try:
    exec('b_5 = sch.decompose_reduction(b_1, sch.get_loops(b_1)[2])')
except treadle.TreadleError:
    pass
try:
    exec('sch.vectorize(sch.get_loops(b_1)[0])')
except treadle.TreadleError:
    pass
sch.unroll(sch.get_loops(b_1)[4])
b_6 = sch.cache_read(b_1, 1, "local", [b_1])
check(define, globals(), 'interpreter', sizes={}, seed=430351)
