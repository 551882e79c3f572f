# A check that held under a vector's condition became a branch on that vector.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    m = te.size_var("m")
    X0 = te.placeholder((m, m, 4, 5, m), "float32", "X0")
    X1 = te.placeholder((m, 4, (m + 1)), "float32", "X1")
    X2 = te.placeholder(((((m + 1) // 2) * m), 4, ((m + 1) * 2)), "int64", "X2")
    X3 = te.placeholder(((((m + 1) // 2) * m), 4, ((m + 1) * 2)), "int32", "X3")
    X4 = te.placeholder((4, ((m + 1) * 2)), "int64", "X4")
    X5 = te.placeholder(((((m + 1) // 2) * m),), "uint16", "X5")
    X6 = te.placeholder(((((m + 1) // 2) * m), ((m + 1) * 2)), "uint8", "X6")
    k00 = te.reduce_axis((0, 5), "k00")
    T0 = te.compute((((m + 1) // 2), m, 4, (m + 1)), lambda i0, i1, i2, i3: te.sum((te.if_then_else(te.all(i3 - 1 >= 0, i3 - 1 < m), X0[i0 * 2, i1, i2, k00, i3 - 1], tir.const(0.1, "float32")) * X1[i1, i2, i3]), axis=[k00]), "T0")
    T1 = te.compute(((((m + 1) // 2) * m), 4, ((m + 1) * 2)), lambda i0, i1, i2: ((te.max(te.if_then_else(te.all((i1 * 2 + i2 * -1 + 2) >= 0, (i1 * 2 + i2 * -1 + 2) < ((m + 1) // 2), (((i2 * -2 + i1 * 3 + 3) // 3) % -2) >= 0, (((i2 * -2 + i1 * 3 + 3) // 3) % -2) < m, ((i2 * -2 + i1 * -2 + -2) % -2) >= 0, ((i2 * -2 + i1 * -2 + -2) % -2) < (m + 1)), T0[(i1 * 2 + i2 * -1 + 2), (((i2 * -2 + i1 * 3 + 3) // 3) % -2), i1, ((i2 * -2 + i1 * -2 + -2) % -2)], tir.const(2, "float32")), T0[i0 // m, i0 % m, i1, i2 // 2]) / (te.if_then_else(te.all((i1 * 1 + i2 * -2 + 2) >= 0, (i1 * 1 + i2 * -2 + 2) < m, (i0 * 2 + i1 * 2 + 2) >= 0, (i0 * 2 + i1 * 2 + 2) < m, X3[i0, i1, i2] >= 0, X3[i0, i1, i2] < m), X0[(i1 * 1 + i2 * -2 + 2), (i0 * 2 + i1 * 2 + 2), i1, X2[i0, i1, i2].astype("int32") % 5, X3[i0, i1, i2]], tir.const(0, "float32")) - tir.const(4, "float32"))) * tir.Select((X4[i1, i2] >= T0[i0 // m, i0 % m, i1, i2 // 2].astype("int64")), te.if_then_else(te.all(X5[i0].astype("int32") >= 0, X5[i0].astype("int32") < ((m + 1) // 2), (i2 * -1 + i1 * 2 + -4) >= 0, (i2 * -1 + i1 * 2 + -4) < m, X6[i0, i2].astype("int32") >= 0, X6[i0, i2].astype("int32") < 4, (i0 * 1 + i2 * 3 + 3) >= 0, (i0 * 1 + i2 * 3 + 3) < (m + 1)), T0[X5[i0].astype("int32"), (i2 * -1 + i1 * 2 + -4), X6[i0, i2].astype("int32"), (i0 * 1 + i2 * 3 + 3)], tir.const(2, "float32")), tir.const(3, "float32"))), "T1")
    k20 = te.reduce_axis((0, 3), "k20")
    T2 = te.compute(((m + 1), 9, (((m + 1) // 2) * m)), lambda i2, i1, i0: te.sum(te.if_then_else(te.all(i1 - 3 >= 0, i1 - 3 < 4, i2 + k20 * 2 - 3 >= 0, i2 + k20 * 2 - 3 < (m + 1)), T0[i0 // m, i0 % m, i1 - 3, i2 + k20 * 2 - 3], tir.const(7, "float32")), axis=[k20]), "T2")
    outputs = [T0, T1, T2]
    args = [X0, X1, X2, X3, X4, X5, X6, *outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
U_0 = s.hoist(T2)
s[T2].split(s[T2].leaf_iter_vars[1], nparts=4)
s[T2].split(s[T2].leaf_iter_vars[3], factor=16)
s[T2].split(s[T2].leaf_iter_vars[3], factor=7)
s[T2].fuse(s[T2].leaf_iter_vars[4], s[T2].leaf_iter_vars[5])
s[T1].fuse(s[T1].leaf_iter_vars[1], s[T1].leaf_iter_vars[2])
s[T1].split(s[T1].leaf_iter_vars[1], factor=16)
s[T0].split(s[T0].leaf_iter_vars[2], factor=3)
s[T0].tile(s[T0].leaf_iter_vars[1], s[T0].leaf_iter_vars[2], 5, 5)
s[T0].reorder(s[T0].leaf_iter_vars[6], s[T0].leaf_iter_vars[3], s[T0].leaf_iter_vars[4], s[T0].leaf_iter_vars[1], s[T0].leaf_iter_vars[7], s[T0].leaf_iter_vars[5], s[T0].leaf_iter_vars[0], s[T0].leaf_iter_vars[2])
s[T0].fuse(s[T0].leaf_iter_vars[6], s[T0].leaf_iter_vars[7])
s[T0].split(s[T0].leaf_iter_vars[4], factor=8)
s[T0].split(s[T0].leaf_iter_vars[2], factor=4)
s[T1].vectorize(s[T1].split(s[T1].leaf_iter_vars[2], 4)[1])
s[T1].set_tail(s[T1].leaf_iter_vars[2], "guard")
s[T1].vectorize(s[T1].split(s[T1].leaf_iter_vars[3], 8)[1])
s[T0].accumulate(s[T0].leaf_iter_vars[5], [])
func = treadle.lower(s, args)["main"]
check(define, globals(), 'llvm', sizes={'m': 4}, seed=901446)
