# The address of a prefetch in a lowered function was checked as if it were read.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    X2 = te.placeholder((n, 1), "int64", "X2")
    X3 = te.placeholder((1, n), "float32", "X3")
    T1 = te.placeholder((1, n, 1, 1), "float32", "T1")
    T2 = te.compute((1, n, 1, 1), lambda i0, i1, i2, i3: te.if_then_else(te.all(te.truncmod((i3 * 3 + i0 * 2 + -4), 3) >= 0, te.truncmod((i3 * 3 + i0 * 2 + -4), 3) < 1, X2[i1, i3].astype("int32") >= 0, X2[i1, i3].astype("int32") < 1), T1[i0, i1, te.truncmod((i3 * 3 + i0 * 2 + -4), 3), X2[i1, i3].astype("int32")], tir.const(-1, "float32")), "T2")
    k30 = te.reduce_axis((0, 1), "k30")
    T3 = te.compute((1, n, 1, n), lambda i0, i1, i2, i3: te.min((T2[i0, i1, i2, k30] * X3[k30, i3]), axis=[k30]), "T3")
    outputs = [T3]
    args = [X2, X3, T1, *outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
U_0 = s.as_matrices(T3, [1, 4, 1], [1, 1], False)
s[U_0[0]].prefetch(s[U_0[0]].op.input_tensors[0], s[U_0[0]].leaf_iter_vars[0], 1)
func = treadle.lower(s, args, simple_mode=True)["main"]
check(define, globals(), 'llvm', sizes={'n': 0}, seed=7005218)
