# LLVM took minutes over one vector of 1,536 lanes.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((64, 24), "float64", "X0")
    X1 = te.placeholder((66,), "uint32", "X1")
    X2 = te.placeholder((24,), "int64", "X2")
    X3 = te.placeholder((64,), "uint8", "X3")
    X4 = te.placeholder((64,), "float16", "X4")
    X5 = te.placeholder((24,), "int32", "X5")
    T0, T0b = te.compute((66, 24), lambda i0, i1: ((te.if_then_else(tir.Not(te.all((i1 * -2 + i0 * 1 + -4) >= 0, (i1 * -2 + i0 * 1 + -4) < 64)), tir.const(-1, "float64"), X0[(i1 * -2 + i0 * 1 + -4), te.min(te.max(X1[i0].astype("int32"), 0), 23)]).astype("uint32") | X0[te.max(te.min(i0 - 1, 64 - 1), 0), i1].astype("uint32")), (X0[te.max(te.min(i0 - 1, 64 - 1), 0), i1].astype("int64") + X2[i1]).astype("float64")), "T0")
    T1 = te.compute((64, 24), lambda i0, i1: (te.if_then_else((X0[i0, i1].astype("int32") <= T0b[te.min(te.max((i1 * 1 + i0 * 1 + 3), 0), 65), i1].astype("int32")), T0[te.min(te.max(X3[i0].astype("int32"), 0), 65), te.min(te.max((i1 * 2 + i0 * -2 + -2), 0), 23)].astype("float16"), tir.const(8, "float16")) * X4[i0]), "T1")
    T2 = te.compute((64, 24), lambda i0, i1: te.min(T1[i0, i1], te.if_then_else(tir.Not(te.all(X5[i1] >= 0, X5[i1] < 64)), tir.const(5, "float64"), X0[X5[i1], i1]).astype("float16")), "T2")
    outputs = [T2]
    args = [X0, X1, X2, X3, X4, X5, *outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
s[T0].compute_inline()
s[T2].fuse(s[T2].leaf_iter_vars[0], s[T2].leaf_iter_vars[1])
s[T2].fuse()
s[T1].split(s[T1].leaf_iter_vars[0], 4)
s[T1].split(s[T1].leaf_iter_vars[2], 2)
s[T1].reorder(s[T1].leaf_iter_vars[0], s[T1].leaf_iter_vars[2], s[T1].leaf_iter_vars[1], s[T1].leaf_iter_vars[3])
s[T1].vectorize(s[T1].leaf_iter_vars[3])
s[T1].unroll(s[T1].leaf_iter_vars[2])
s[T1].pack(s[T1].op.input_tensors[4])
s[T1].compute_at(s[T2], s[T2].leaf_iter_vars[0])
s[T2].unroll(s[T2].leaf_iter_vars[1])
s[T2].vectorize(s[T2].leaf_iter_vars[1])
s[T2].vectorize(s[T2].leaf_iter_vars[1])
func = treadle.lower(s, args, simple_mode=True)["main"]
check(define, globals(), 'llvm', sizes={}, seed=3600174)
