# the call failed: element _ of _ is read before it is written
# element 22 of T0 is read before it is written
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((2, 2), "int64", "X0")
    X1 = te.placeholder((7, 4), "bool", "X1")
    X2 = te.placeholder((7,), "float32", "X2")
    X3 = te.placeholder((48,), "int16", "X3")
    T0 = te.compute((4, 7), lambda i0, i1: te.min(X2[i1].astype("int64"), (tir.Select(te.all(te.if_then_else(te.all((i0 * 1 + i1 * 2 + -2) >= 0, (i0 * 1 + i1 * 2 + -2) < 2), X0[(i0 * 1 + i1 * 2 + -2), (i0 * 3 + i1 * 1 + -4) % 2], tir.const(3, "int64")).astype("bool"), X1[i1, i0]), te.if_then_else(te.all(te.truncmod((i0 * -2 + i1 * 1 + 2), -2) >= 0, te.truncmod((i0 * -2 + i1 * 1 + 2), -2) < 2), X0[te.min(te.max(te.truncmod((i0 * -2 + i1 * 1 + 2), 8), 0), 1), te.truncmod((i0 * -2 + i1 * 1 + 2), -2)], tir.const(3, "int64")), te.if_then_else(te.all(i0 - 2 >= 0, i0 - 2 < 2, i1 - 3 >= 0, i1 - 3 < 2), X0[i0 - 2, i1 - 3], tir.const(4, "int64"))) - tir.const(2, "int64"))), "T0")
    T1 = te.compute((4, 7), lambda i0, i1: (T0[i0, (i1 * 1 - 2) % 7] >> te.if_then_else(te.all((i1 * 1 + i0 * -2 + -2) >= 0, (i1 * 1 + i0 * -2 + -2) < 2), X0[(i1 * -1 + i0 * 3 + 3) % 2, (i1 * 1 + i0 * -2 + -2)], tir.const(3, "int64"))), "T1")
    T2, T2b = te.compute((4, 12), lambda i0, i1: (te.if_then_else(te.all(i1 - 3 >= 0, i1 - 3 < 7), T1[(i0 * -1 - 2) % 4, i1 - 3], tir.const(-1, "int64")).astype("float32").astype("uint8"), te.exp(te.if_then_else(te.all(i1 - 3 >= 0, i1 - 3 < 7), T1[(i0 * -1 - 2) % 4, i1 - 3], tir.const(-1, "int64")).astype("float32"))), "T2")
    T3 = te.compute((48,), lambda i0: tir.Select(te.all(T2b[i0 // 12, i0 % 12].astype("bool"), (i0 * 3 + -2).astype("bool")), te.exp(T2b[i0 // 12, i0 % 12] / te.if_then_else(te.all(X3[i0].astype("int32") >= 0, X3[i0].astype("int32") < 2, (i0 * 1 + -2) >= 0, (i0 * 1 + -2) < 2), X0[X3[i0].astype("int32"), (i0 * 1 + -2)], tir.const(-4, "int64")).astype("float32")), tir.const(-2, "float32")), "T3")
    outputs = [T1, T2, T2b, T3]
    args = [X0, X1, X2, X3, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz.kinds.blocks import check_replay, check_script, copy_intrinsic
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
b_1 = sch.get_block("T1")
b_2 = sch.get_block("T2.v0")
b_3 = sch.get_block("T2.v1")
b_4 = sch.get_block("T3")
sch.parallel(sch.get_loops(b_3)[0])
sch.transform_layout(b_0, ("write", 0), lambda i0, i1: [i0 // 3, i1, i0 % 3], None)
b_5 = sch.cache_write(b_2, 0, "global")
try:
    exec('b_6 = sch.blockize(sch.get_loops(b_2)[0], True)')
except treadle.TreadleError:
    pass
sch.reorder(sch.get_loops(b_3)[0], sch.get_loops(b_3)[1])
try:
    exec('sch.reverse_compute_at(b_3, sch.get_loops(b_1)[1], False, -1)')
except treadle.TreadleError:
    pass
b_7 = sch.cache_read(b_1, 0, "local")
check(define, globals(), 'lowered', sizes={}, seed=420488)
