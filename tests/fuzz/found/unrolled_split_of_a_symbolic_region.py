# legal, but refused: loop _ has the extent , so it cannot be unrolled; split it by a constant first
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
    T0 = te.compute((1, 1, n, 1, m), lambda i0, i1, i2, i3, i4: te.comm_reducer(lambda x, y: x ^ y, lambda t: tir.const(0, t))(tir.const(1, "int64"), axis=[k00]), "T0")
    T1 = te.compute((1, (3 * n), 1, m), lambda i0, i1, i2, i3: te.min(T0[i0, i1 // n, i1 % n, i2 * 4, i3], te.if_then_else(te.all((i1 * 2 + i3 * -2 + 1) >= 0, (i1 * 2 + i3 * -2 + 1) < n), T0[i0, ((i2 * -1 + i1 * -2 + 0) // -3) % 3, (i1 * 2 + i3 * -2 + 1), i0, i3], tir.const(4611686018427387904, "int64"))), "T1")
    outputs = [T1]
    args = [Size_n, Size_m, *outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
U_0 = s.rfactor(T0, s[T0].leaf_iter_vars[5], 3)
s[U_0].split(s[U_0].leaf_iter_vars[1], 4)
s[U_0].split(s[U_0].leaf_iter_vars[4], 2)
s[U_0].reorder(s[U_0].leaf_iter_vars[0], s[U_0].leaf_iter_vars[1], s[U_0].leaf_iter_vars[3], s[U_0].leaf_iter_vars[4], s[U_0].leaf_iter_vars[6], s[U_0].leaf_iter_vars[7], s[U_0].leaf_iter_vars[2], s[U_0].leaf_iter_vars[5])
s[U_0].unroll(s[U_0].leaf_iter_vars[6])
check(define, globals(), 'interpreter', sizes={'n': 1, 'm': 0}, seed=3453173)
